#pragma once

#include <sstream>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/targets.h"
#include "compiler/graph/partition.h"
#include "compiler/lower/lower.h"
#include "schedules/sample.h"

namespace opsmith {

inline int occurrences(const std::string& text, const std::string& word) {
  int count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

inline std::string default_assembly(const std::string& task, const std::string& target_name) {
  const Target target = parse_target(target_name);
  const Definition definition = parse_task(task).definition;
  const std::vector<Program> programs = {
      lower(definition, default_schedule(definition, target), target)};
  return generate_code(programs, target, CodeFormat::assembly);
}

// Of the default schedule's loops that are one basic block, the one with the most `instruction`s.
inline std::string inner_loop(const std::string& task, const std::string& target_name,
                              const std::string& instruction) {
  std::istringstream lines(default_assembly(task, target_name));
  std::string best;
  std::string block;
  std::string label;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(".LBB")) {
      label = line.substr(0, line.find(':'));
      block.clear();
    }
    block += line + "\n";
    if (!label.empty() && line.ends_with(label) &&
        occurrences(block, instruction) > occurrences(best, instruction))
      best = block;
  }
  return best;
}

}  // namespace opsmith
