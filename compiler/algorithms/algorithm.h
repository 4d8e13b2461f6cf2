#pragma once

#include <span>

#include "compiler/algorithms/safeguard.h"
#include "compiler/ir/schedule.h"

// Rewrites of a definition that keep its meaning. They look at structure, never at names.
namespace opsmith {

// How the templates should use an algorithm for one task.
struct Offer {
  enum class Use {
    always,      // in every schedule of the direct template
    on_request,  // as a template of its own name
    by_default,  // the same, and that template's default is the task's
    if_faster,   // on CUDA: by default where the estimate prefers it to the direct template's
  };
  // A parameter, as a knob of the same name.
  struct Choice {
    std::string name;
    std::vector<int64_t> values;
    int64_t preferred = 0;
  };

  Use use = Use::on_request;
  std::vector<Choice> choices;
  // On CUDA, what goes before each kernel's knobs. Without one, only the heaviest is tuned.
  std::vector<std::string> prefixes;
};

struct Algorithm {
  std::string_view name;
  std::vector<std::string> parameters;
  // Nothing where it does not apply. Kernels whose results it leaves unread are dropped.
  std::optional<Definition> (*rewrite)(const Definition&, const Parameters&) = nullptr;

  // These may be null.
  std::optional<Offer> (*offer)(const Definition&, const Target&) = nullptr;
  // What must follow the first `safeguarded_kernels` of `rewritten`. Such an algorithm comes first
  // in a schedule.
  std::vector<Safeguard> (*safeguards)(Definition& rewritten, const Definition& original,
                                       const Parameters&, const Target&) = nullptr;
  // If it mixes terms that cancel later: its error, as a multiple of a direct sum's.
  double (*error_growth)(const Parameters&) = nullptr;
};

std::span<const Algorithm* const> all_algorithms();
// Throws InputError unless the step names an algorithm, and just its parameters.
const Algorithm& algorithm_of(const AlgorithmStep& step);

// The kernels that a schedule's loops refer to: `definition` after the schedule's algorithms, and
// the axis fusions of those kernels that the schedule lists so far. Temporaries that depend only on
// constants become Role::prepared. Throws InputError if the schedule asks for what does not apply.
Definition apply_algorithms(const Definition& definition, const Schedule& schedule);

// How many of `applied`'s kernels run before the algorithms' safeguards: those up to the result of
// the definition's first kernel, or else all. They share no loops with later ones.
size_t safeguarded_kernels(const Definition& definition, const Definition& applied,
                           const Schedule& schedule);

// The product of its algorithms'; 0 if none mixes terms.
double error_growth_of(const Schedule& schedule);

}  // namespace opsmith
