#include "driver/changes.h"

#include <fmt/format.h>

#include <algorithm>

namespace opsmith {
namespace {

constexpr size_t kMostPhrases = 4;

struct Wording {
  const char* knob;
  // Takes the value. `off`, if there is one, is for 0.
  const char* phrase;
  const char* off = nullptr;
};

// Those that change more come first. A knob that is not here is told as --config takes it.
constexpr Wording kWordings[] = {
    {"tile", "tiles of {}"},
    {"shared_block", "blocks of {} rows", ""},
    {"inner_block", "inner blocks of {}", "no inner blocks"},
    {"recompute", "recomputes its temporaries", "stores its temporaries"},
    {"split_k", "sums in {} parts"},
    {"parts", "keys in {} parts"},
    {"parallel", "uses the threads", "keeps to one thread"},
    {"wgmma", "warp-group instructions", "no warp-group instructions"},
    {"vector_axis", "vectors along axis {}"},
    {"lanes", "vectors of {}"},
    {"vectors", "a tile width of {}"},
    {"rows", "a tile height of {}"},
    {"strip", "strips of {}"},
    {"depth_block", "sums in runs of {}"},
    {"keep", "keeps the {} in cache"},
    {"blocks", "{} cache blocks"},
    {"stage_panel", "copies the panel first", "reads the panel in place"},
    {"stage_rows", "copies the rows first", "reads the rows in place"},
    {"stages", "{} stages in shared memory"},
    {"prefetch", "prefetches the weights", "no prefetching"},
    {"unroll", "unrolled by {}", "not unrolled"},
};

// How many kernels share loops with another.
int fused_passes(const Schedule& schedule) {
  int passes = 0;
  for (bool follows = false; const KernelSchedule& kernel : schedule.kernels) {
    passes += follows || kernel.inside > 0;
    follows = kernel.inside > 0;
  }
  return passes;
}

}  // namespace

std::string changes_between(const SearchPoint& standard, const SearchPoint& best) {
  if (standard.schedule == best.schedule) return "";
  std::vector<std::string> phrases;
  if (best.template_name != standard.template_name)
    phrases.push_back(fmt::format("{} instead of {}", best.template_name, standard.template_name));
  const int before = fused_passes(standard.schedule);
  if (const int after = fused_passes(best.schedule); after != before) {
    phrases.push_back(after > 0 ? fmt::format("fused {} passes", after)
                                : fmt::format("runs {} passes apart", before));
  }
  Config changed = best.config;
  std::erase_if(changed, [&](const auto& entry) {
    const auto old = standard.config.find(entry.first);
    return old != standard.config.end() && old->second == entry.second;
  });
  for (const auto& [knob, phrase, off] : kWordings) {
    const auto entry = changed.extract(knob);
    if (!entry) continue;
    phrases.push_back(
        fmt::format(fmt::runtime(off && entry.mapped() == "0" ? off : phrase), entry.mapped()));
  }
  std::erase(phrases, "");
  for (const auto& [knob, value] : changed) phrases.push_back(knob + "=" + value);
  if (phrases.size() > kMostPhrases + 1) {
    phrases[kMostPhrases] = fmt::format("{} more knobs", phrases.size() - kMostPhrases);
    phrases.resize(kMostPhrases + 1);
  }
  return fmt::to_string(fmt::join(phrases, "; "));
}

}  // namespace opsmith
