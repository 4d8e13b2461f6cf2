#include "client/variant_listing.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "store/text.h"

namespace opsmith {

std::string variant_lines(const Task& task, const std::vector<Choice>& variants) {
  std::string lines;
  for (const Choice& variant : variants) {
    const bool tuned = variant.source == Choice::Source::tuned;
    lines += fmt::format(
        "  variant up to {}: {}, {} {}\n", text_of(extents_up_to(task.definition, variant.up_to)),
        variant.template_name, tuned ? "tuned at" : "made for", text_of(variant.sample));
  }
  return lines;
}

nlohmann::ordered_json json_of_variants(const Task& task, const std::vector<Choice>& variants) {
  using Json = nlohmann::ordered_json;
  Json entries = Json::array();
  for (const Choice& variant : variants) {
    entries.push_back({{"up_to", extents_up_to(task.definition, variant.up_to)},
                       {"sample", variant.sample},
                       {"tuned", variant.source == Choice::Source::tuned},
                       {"template", variant.template_name},
                       {"config", Json::parse(config_to_json(variant.config))}});
  }
  return entries;
}

}  // namespace opsmith
