#include "schedules/cuda_templates.h"

#include <algorithm>
#include <cmath>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/costs.h"
#include "compiler/ir/operands.h"
#include "compiler/lower/dependences.h"
#include "schedules/cuda_attention.h"
#include "schedules/cuda_axes.h"
#include "schedules/cuda_chains.h"
#include "schedules/cuda_product.h"
#include "schedules/cuda_streaming.h"

namespace opsmith {
namespace cuda {
namespace {

constexpr int64_t kSlightShare = 32;

// Thin products have too little reuse for shared memory to be sure to pay.
bool choose_staging(const std::optional<ProductSize>& size, Knobs& knobs) {
  if (!size) return false;
  const int64_t thinnest = std::min({size->m, size->n, size->k});
  return thinnest > 16 || knobs.variant("staged", {0, 1}, thinnest >= 8) != 0;
}

int64_t best_product_split(const ProductSize& size, int64_t length,
                           const std::vector<int64_t>& splits, const Target& target) {
  int64_t best = 1;
  double fewest = HUGE_VAL;
  for (int64_t parts : splits) {
    ProductSize part = size;
    part.batch *= parts;
    part.k = size.k / length * ceil_div(length, parts);
    const double moved =
        2.0 * part.batch * size.m * size.n * size.sum_bytes / target.multiprocessors;
    const double combining =
        parts == 1 ? 0 : target.gpu_costs->launch + moved / target.gpu_costs->part_bytes_per_cycle;
    if (combining > fewest) break;
    const double cycles = best_tiling(part, target).cycles + combining;
    if (cycles < fewest) std::tie(best, fewest) = std::pair(parts, cycles);
  }
  return best;
}

// Split-K is on offer where the outputs alone may not fill the chip.
int64_t choose_split(const Definition& definition, const Kernel& kernel,
                     const std::optional<ProductSize>& staged, const Target& target, Knobs& knobs) {
  const int64_t outputs = points_in(kernel, spatial_axes(definition, kernel));
  const int64_t terms = points_in(kernel, reduction_axes(definition, kernel));
  int64_t length = 1;
  for (const Axis& axis : kernel.axes)
    length = std::max<int64_t>(length, axis.reduces ? axis.extent : Size(1));
  const int64_t room = int64_t{staged ? 16384 : 256} * target.multiprocessors / outputs;
  const int64_t most = std::min({room, length / 8, terms / 64, int64_t{staged ? 64 : 256}});
  std::vector<int64_t> splits = with_divisors({1, 2, 4, 8, 16, 32, 64, 128, 256}, length / 8, 12);
  std::erase_if(splits, [&](int64_t parts) { return parts > 1 && parts > most; });
  const int64_t preferred =
      staged ? best_product_split(*staged, length, splits, target)
             : std::min(terms / kTermsPerBlock, 2 * target.multiprocessors / outputs);
  return knobs.variant("split_k", splits, preferred);
}

// The template that a launch of one kernel takes.
struct Form {
  KernelSchedule (*schedule)(const Definition&, const Kernel&, const Target&, Knobs&);
  // If it stages a product.
  std::optional<ProductSize> size = {};
};

Form choose_form(const Definition& definition, const Kernel& kernel, bool always_stages,
                 const Target& target, Knobs& knobs) {
  const std::optional<ProductSize> few_rows = few_rows_size(definition, kernel, target);
  if (few_rows && knobs.variant("wgmma", {0, 2}, 0) != 0) return {schedule_few_rows, few_rows};
  const std::optional<ProductSize> size = product_size(definition, kernel, target);
  const bool staged = always_stages ? size.has_value() : choose_staging(size, knobs);
  return staged ? Form{schedule_product, size} : Form{schedule_streaming};
}

// For a kernel that is not worth tuning.
KernelSchedule default_schedule(const Definition& definition, const Kernel& kernel,
                                const Target& target) {
  const Config none;
  Knobs defaults(none);
  return choose_form(definition, kernel, false, target, defaults)
      .schedule(definition, kernel, target, defaults);
}

// Gives each launch its own knobs, and the default that it would have as a task by itself.
class Launches {
 public:
  Launches(const Definition& definition, Schedule schedule, const Offer& offer,
           const Target& target, Knobs& knobs)
      : applied_(apply_algorithms(definition, schedule)),
        schedule_(std::move(schedule)),
        target_(target),
        knobs_(knobs),
        heaviest_(heaviest_reduction(applied_)),
        as_offered_(!offer.prefixes.empty()),
        prefixes_(offer.prefixes) {
    prefixes_.resize(applied_.kernels.size());
    for (int id = 0; id < prefixes_.size(); ++id) {
      if (prefixes_[id].empty() && id != main()) prefixes_[id] = "k" + std::to_string(id) + "_";
      // Attention as it is written runs apart, which keeps a baseline for the algorithm.
      if (!attention_ && !schedule_.algorithms.empty())
        attention_ = attention_at(applied_, id, target);
    }
  }

  Schedule build() && {
    const auto has_safeguards = [](const AlgorithmStep& step) {
      return algorithm_of(step).safeguards != nullptr;
    };
    const bool may_join = std::ranges::none_of(schedule_.algorithms, has_safeguards);
    const auto count = static_cast<int>(applied_.kernels.size());
    for (int first = 0; first < count;) {
      const auto [end, joined] = may_join ? join(first) : Run{first + 1};
      for (int id = first; id < end && joined.empty(); ++id) add_alone(id);
      schedule_.kernels.insert(schedule_.kernels.end(), joined.begin(), joined.end());
      first = end;
    }
    // From the last kernel back, so that the positions hold.
    schedule_.algorithms.insert(schedule_.algorithms.end(), splits_.rbegin(), splits_.rend());
    if (splits_.size() == 1 && splits_[0].parameters.at("kernel") == heaviest_)
      schedule_.algorithms.back() = {"split_k", {{"parts", splits_[0].parameters.at("parts")}}};
    return std::move(schedule_);
  }

 private:
  // The kernels before `end`, and their schedules if they are one launch.
  struct Run {
    int end = 0;
    std::vector<KernelSchedule> schedules = {};
  };

  // The kernel whose knobs have plain names.
  int main() const {
    return heaviest_ >= 0 ? heaviest_ : static_cast<int>(applied_.kernels.size()) - 1;
  }

  // Those of one launch. Beside attention, a slight one keeps its defaults: its knobs would
  // multiply the space and gain nothing.
  Knobs& knobs_of(int first, int end) {
    const auto points = [&](int id) {
      const Kernel& kernel = applied_.kernels[id];
      return points_in(kernel, spatial_axes(applied_, kernel)) *
             points_in(kernel, reduction_axes(applied_, kernel));
    };
    bool is_slight = attention_.has_value();
    for (int id = first; id < end; ++id)
      is_slight = is_slight && points(id) <= points(main()) / kSlightShare;
    Knobs& knobs = is_slight ? defaults_.emplace(none_) : knobs_;
    knobs.set_prefix(prefixes_[first <= main() && main() < end ? main() : first]);
    return knobs;
  }

  Run join(int first) {
    const auto count = static_cast<int>(applied_.kernels.size());
    if (attention_ && attention_->attention.first == first) {
      const int end = attention_->attention.end();
      return {end, schedule_attention(*attention_, knobs_of(first, end))};
    }
    const std::optional<RowRun> run = rows_at(applied_, first, target_);
    // A chain is all of the task, or all that follows attention.
    if (first == (attention_ ? attention_->attention.end() : 0) &&
        !(run && first + run->kernels.size() == count)) {
      if (auto chain = schedule_chain(applied_, first, prefixes_, target_, knobs_of(first, count)))
        return {count, *std::move(chain)};
    }
    if (!run) return {first + 1};
    const int end = first + static_cast<int>(run->kernels.size());
    Knobs& knobs = knobs_of(first, end);
    int64_t terms = 1;
    for (const Grouped& grouped : run->kernels)
      terms = std::max(terms, grouped.extent(grouped.axes[kTerms]));
    const bool fills_chip = is_worth_one_launch(run->kernels[0].extent(0), terms, target_);
    if (terms > kTermsPerBlock && knobs.variant("one_launch", {0, 1}, fills_chip) == 0)
      return {end};
    return {end, schedule_rows(applied_, *run, target_, knobs)};
  }

  void add_alone(int id) {
    const Kernel& kernel = applied_.kernels[id];
    std::vector<KernelSchedule>& schedules = schedule_.kernels;
    if (runs_at_load(applied_, kernel))
      return schedules.push_back(default_schedule(applied_, kernel, target_));
    Knobs& knobs = knobs_of(id, id + 1);
    const Form form = choose_form(applied_, kernel, as_offered_, target_, knobs);
    const int64_t parts =
        as_offered_ || kernel.live ? 1 : choose_split(applied_, kernel, form.size, target_, knobs);
    if (parts == 1) return schedules.push_back(form.schedule(applied_, kernel, target_, knobs));
    splits_.push_back({"split_kernel", {{"kernel", id}, {"parts", parts}}});
    const Definition split = apply_algorithms(applied_, {{splits_.back()}});
    schedules.push_back(form.schedule(split, split.kernels[id], target_, knobs));
    schedules.push_back(default_schedule(split, split.kernels[id + 1], target_));
  }

  Definition applied_;
  Schedule schedule_;
  const Target& target_;
  Knobs& knobs_;
  Config none_;
  std::optional<Knobs> defaults_;
  int heaviest_;
  // An algorithm that names its kernels has already shaped them for the machine.
  bool as_offered_;
  std::vector<std::string> prefixes_;
  std::optional<AttentionRun> attention_;
  std::vector<AlgorithmStep> splits_;
};

}  // namespace
}  // namespace cuda

Schedule cuda_template(const Definition& definition, Schedule schedule, const Offer& offer,
                       const Target& target, Knobs& knobs) {
  return cuda::Launches(definition, std::move(schedule), offer, target, knobs).build();
}

}  // namespace opsmith
