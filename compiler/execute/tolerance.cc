#include "compiler/execute/tolerance.h"

#include <algorithm>
#include <cmath>

#include "compiler/algorithms/attention_form.h"
#include "compiler/lower/long_sum.h"

namespace opsmith {
namespace {

// After its run, a term passes through lanes or threads, and through passes over the output.
constexpr double kLaterRoundings = 2 * kLongestRun;
// Both factors lose 13 bits.
constexpr double kTf32Error = 0x1p-9;

// 0 if it has no float sum.
double longest_float_sum(const Definition& definition) {
  double longest = 0;
  for (const Kernel& kernel : definition.kernels) {
    if (kernel.reducer != Reducer::sum || !is_float(kernel.body->type)) continue;
    double terms = 1;
    for (const Axis& axis : kernel.axes) terms *= axis.reduces ? int64_t{axis.extent} : 1;
    longest = std::max(longest, terms);
  }
  return longest;
}

}  // namespace

Tolerance tolerance_for(const Definition& definition, const Target& target, double error_growth,
                        bool even) {
  const double terms = longest_float_sum(definition);
  const bool cuda = target.backend == Backend::cuda;
  const bool tf32 = cuda && target.allow_tf32 && terms > 0;
  Tolerance tolerance{.agreement = tf32        ? kTf32Error
                                   : terms > 0 ? 2e-5
                                               : 0,
                      .accuracy = {.roundings = kLongestRun + kLaterRoundings,
                                   .roundings_of_products = kLongestRunOfProducts + kLaterRoundings,
                                   .truncates_every = cuda ? 8.0 : 0,
                                   .product_error = tf32 ? kTf32Error : 0}};
  // Online softmax weights its values before it knows their total.
  const std::optional<AttentionForm> attention = match_attention(definition);
  tolerance.accuracy.rescales_factors = attention && attention->has_softmax;
  tolerance.agreement *= std::max(1.0, error_growth);
  if (error_growth == 0) return tolerance;
  // Errors of even terms mostly cancel. Otherwise one pixel may be as large as the safeguard
  // allows.
  const double uneven = tf32 ? 5e-3 : 2e-4;
  tolerance.accuracy.mixing =
      error_growth * (even ? (tf32 ? 8e-3 : 4e-5) / std::sqrt(terms) : uneven);
  return tolerance;
}

}  // namespace opsmith
