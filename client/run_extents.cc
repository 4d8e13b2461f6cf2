#include "client/run_extents.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/options.h"
#include "compiler/base/error.h"
#include "compiler/base/text.h"

namespace opsmith {
namespace {

// Takes each --dim NAME=N out of `dims`, if NAME has a range.
Extents take_extents(std::vector<std::string>& dims,
                     const std::function<bool(const std::string&)>& has_range) {
  Extents extents;
  std::erase_if(dims, [&](const std::string& dim) {
    const auto [name, text] = split_assignment(dim, SplitAt::last, "--dim", "NAME=N");
    const std::optional<int64_t> extent = parse_number<int64_t>(text);
    if (!extent || !has_range(name)) return false;
    require(extents.emplace(name, *extent).first->second == *extent,
            "--dim gives '{}' two different values", name);
    return true;
  });
  return extents;
}

}  // namespace

Extents take_extents_in_ranges(std::vector<std::string>& dims) {
  return take_extents(dims, [all = dims](const std::string& name) {
    return std::ranges::any_of(all, [&](const std::string& dim) {
      return dim.starts_with(name + "=") && dim.find("..", name.size()) != std::string::npos;
    });
  });
}

Extents extents_for_library(std::vector<std::string> dims, const Signature& signature) {
  const Extents extents = take_extents(dims, [&](const std::string& name) {
    return std::ranges::count(signature.dimensions, name, &Dimension::name) != 0;
  });
  if (dims.empty()) return extents;
  require(!signature.dimensions.empty(),
          "--dim needs the workload, not a compiled library, whose shapes are fixed");
  std::vector<std::string> ranges;
  for (const Dimension& each : signature.dimensions)
    ranges.push_back(fmt::format("{}={}..{}", each.name, each.least, each.most));
  throw InputError("--dim {}: expected one extent inside a range of the library, which has {}",
                   dims[0], fmt::join(ranges, ", "));
}

void check_ranges(const Extents& chosen, const Signature& signature) {
  for (const Dimension& each : signature.dimensions) {
    const auto given = chosen.find(each.name);
    if (given == chosen.end()) continue;
    require(each.least <= given->second && given->second <= each.most,
            "--dim: {} is {}, outside its range {}..{}", each.name, given->second, each.least,
            each.most);
  }
}

void check_agreement(const Extents& chosen, const Extents& of_files) {
  for (const auto& [name, extent] : of_files) {
    const auto given = chosen.find(name);
    if (given == chosen.end()) continue;
    require(given->second == extent, "--dim {0}={1}, but {0} is {2} in the --input files", name,
            given->second, extent);
  }
}

}  // namespace opsmith
