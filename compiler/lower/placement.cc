#include "compiler/lower/placement.h"

#include <algorithm>

#include "compiler/algorithms/safeguard.h"
#include "compiler/base/arithmetic.h"
#include "compiler/base/error.h"
#include "compiler/ir/substitution.h"
#include "compiler/lower/dependences.h"

namespace opsmith {
namespace {

constexpr int64_t kLongestSharedAxis = int64_t{1} << 32;

class Placer {
 public:
  Placer(const Definition& definition, const std::vector<KernelSchedule>& schedules)
      : definition_(definition), kernels_(definition.kernels), schedules_(schedules) {}

  std::vector<Place> place() {
    places_.resize(kernels_.size());
    for (int id = 0, before = -1; id < kernels_.size(); ++id) {
      for (const Axis& axis : kernels_[id].axes)
        places_[id].region.push_back({0, axis.extent.most() - 1});
      if (runs_at_load(definition_, kernels_[id])) continue;
      if (before >= 0) join(before, id);
      before = id;
      require(id + 1 < kernels_.size() || schedules_[id].inside == 0,
              "the last kernel has none to run inside");
    }
    for (int id = static_cast<int>(kernels_.size()); id-- > 0;) {
      if (places_[id].shared > 0) find_region(id);
    }
    return std::move(places_);
  }

  // How many loops are around both kernels.
  size_t common(int first, int last) const {
    size_t loops = schedules_[first].loops.size();
    for (int id = first; id < last; ++id) {
      if (!runs_at_load(definition_, kernels_[id]))
        loops = std::min<size_t>(loops, schedules_[id].inside);
    }
    return loops;
  }

  // How many loops are around the whole life of the kernel's output.
  size_t level(int writer) const {
    const Kernel& kernel = kernels_[writer];
    const std::vector<Read> reads = reads_of(definition_, writer);
    if (reads.empty() || definition_.buffers[kernel.output].role != Role::temporary) return 0;
    return std::min(common(writer, reads.back().reader), first_reduction(writer));
  }

 private:
  const Loop& loop(int kernel, size_t depth) const { return schedules_[kernel].loops[depth]; }

  // How many steps of the loop the kernel's axis takes.
  Size steps_of(int kernel, size_t depth) const {
    const Loop& own = loop(kernel, depth);
    return ceil_div(kernels_[kernel].axes[own.axis].extent, own.stride);
  }

  // The last kernel in the loop, which decides where that ends.
  int last_in(int kernel, size_t depth) const {
    while (schedules_[kernel].inside > depth || runs_at_load(definition_, kernels_[kernel]))
      ++kernel;
    return kernel;
  }

  size_t first_reduction(int kernel) const {
    const std::vector<Loop>& loops = schedules_[kernel].loops;
    const auto reduces = [&](const Loop& each) { return kernels_[kernel].axes[each.axis].reduces; };
    return std::ranges::find_if(loops, reduces) - loops.begin();
  }

  void join(int first, int second) {
    const int count = schedules_[first].inside;
    for (const int id : {first, second}) {
      require(count >= 0 && count <= std::ssize(schedules_[id].loops),
              "a kernel shares more loops than there are");
      const std::vector<Loop>& loops = schedules_[id].loops;
      require(count == 0 || count == loops.size() || loops[count].kind != LoopKind::parallel,
              "kernels that share loops must share all their parallel ones");
      places_[id].shared = std::max<size_t>(places_[id].shared, count);
    }
    for (int depth = 0; depth < count; ++depth) {
      const Loop& own = loop(first, depth);
      require(own.extent == loop(second, depth).extent && own.kind == loop(second, depth).kind &&
                  (own.kind == LoopKind::parallel || own.kind == LoopKind::serial),
              "a shared loop must be parallel or serial, and the same in both kernels");
    }
  }

  // The reader's axes inside the first `loops` shared loops, whose variables are their depths.
  Substitution point_of(int reader, size_t loops) const {
    Substitution at;
    const int own = static_cast<int>(loops);
    for (int axis = 0; axis < kernels_[reader].axes.size(); ++axis)
      at[axis] = Index::variable(own + axis, kernels_[reader].axes[axis].extent);
    for (int depth = 0; depth < own; ++depth) {
      const auto& [axis, extent, stride, kind] = loop(reader, depth);
      at[axis] = Index::variable(depth, extent) * stride + places_[reader].region[axis].min +
                 Index::variable(own + axis, places_[reader].span(axis));
    }
    return at;
  }

  void find_region(int writer) {
    const Kernel& kernel = kernels_[writer];
    const std::vector<Read> reads = reads_of(definition_, writer);
    const size_t local = level(writer);
    Place& place = places_[writer];
    std::vector<bool> is_cut(kernel.axes.size());
    for (size_t depth = 0; depth < place.shared; ++depth) {
      const auto& [axis, extent, stride, kind] = loop(writer, depth);
      require(!is_cut[axis] && extent <= kLongestSharedAxis / stride,
              "an axis has one shared loop, of a sensible length");
      require(!kernel.axes[axis].reduces || !has_padding(kernel),
              "a padded sum cannot share a reduction loop");
      is_cut[axis] = true;
      std::optional<Range> needed;
      for (const Read& read : reads) {
        const size_t loops = common(writer, read.reader);
        if (loops <= depth) continue;
        if (kernel.axes[axis].reduces) {
          allow_partial_result(writer, read.reader, depth);
          continue;
        }
        const std::optional<Index> position = position_along(definition_, kernel, axis, read.node);
        require(position.has_value(), "a temporary is not read along a shared axis");
        const Range reach = (position->substitute(point_of(read.reader, loops)) -
                             Index::variable(static_cast<int>(depth), extent) * stride)
                                .range();
        needed = {std::min(needed.value_or(reach).min, reach.min),
                  std::max(needed.value_or(reach).max, reach.max)};
      }
      place.region[axis] = {0, stride - 1};
      require(depth < local || steps_of(writer, depth) == steps_of(last_in(writer, depth), depth),
              "a shared loop does not cover axis {} exactly once", kernel.axes[axis].name);
      if (extent == steps_of(writer, depth).most() &&
          (!needed || (needed->min >= 0 && needed->max < stride))) {
        continue;
      }
      require(depth < local && needed && needed->max - needed->min < kLongestSharedAxis,
              "a shared loop does not cover axis {} exactly once", kernel.axes[axis].name);
      place.region[axis] = *needed;
      place.halos.push_back(axis);
    }
  }

  // Only online softmax can use a reduction before it ends.
  void allow_partial_result(int writer, int reader, size_t depth) {
    const std::optional<OnlineSoftmax> softmax = find_online_softmax(definition_);
    require(softmax && softmax->maximum == writer && softmax->weights == reader,
            "a kernel reads a reduction before it has ended");
    const auto ends_there = [&](int id) {
      return common(writer, id) > depth && places_[id].shared == depth + 1 &&
             first_reduction(id) == depth && level(id) == depth && depth > 0 &&
             places_[id].halos.empty();
    };
    require(ends_there(writer), "a running maximum must stay in its block");
    for (const auto& [sum, maximum] : softmax->sums) {
      require(ends_there(sum), "the sums beside a running maximum must share its loops");
      places_[sum].maximum = maximum;
    }
  }

  const Definition& definition_;
  const std::vector<Kernel>& kernels_;
  const std::vector<KernelSchedule>& schedules_;
  std::vector<Place> places_;
};

// Neighbouring dimensions that become one, of `span` elements.
struct Cut {
  Dims dims;
  int64_t span = 1;
};

// `cuts` run from the last dimension to the first.
std::vector<Index> wrapped(std::vector<Index> indices, const Shape& shape,
                           const std::vector<Cut>& cuts) {
  for (const auto& [dims, span] : cuts)
    dims.replace(indices, flatten(dims.of(indices), dims.of(shape)) % span);
  return indices;
}

}  // namespace

std::vector<Place> place_kernels(const Definition& definition,
                                 const std::vector<KernelSchedule>& schedules) {
  return Placer(definition, schedules).place();
}

// An index wraps around its region, so the local buffer needs no origin.
Definition shrink_temporaries(Definition definition, const std::vector<KernelSchedule>& schedules,
                              std::vector<Place>& places) {
  const Definition whole = definition;
  const Placer placer(whole, schedules);
  std::map<int, std::vector<Cut>> cuts;
  for (int id = 0; id < whole.kernels.size(); ++id) {
    const Kernel& kernel = whole.kernels[id];
    const size_t level = places[id].shared > 0 ? placer.level(id) : 0;
    if (level == 0 || cuts.contains(kernel.output)) continue;
    Buffer& buffer = definition.buffers[kernel.output];
    const size_t rank = buffer.type.shape.size();
    std::vector<Cut>& own = cuts[kernel.output];
    for (size_t depth = 0; depth < level; ++depth) {
      const int axis = schedules[id].loops[depth].axis;
      own.push_back({dims_of(whole, kernel, axis).value(), places[id].span(axis)});
    }
    std::ranges::sort(own, std::greater(), [](const Cut& cut) { return cut.dims.begin; });
    for (const auto& [dims, span] : own) dims.replace(buffer.type.shape, Size(span));
    buffer.role = Role::local;
    if (own[0].dims.end < rank) pad_rows(buffer.type);
  }
  const auto shrink = [&](const Expr& node) {
    if (!cuts.contains(node->buffer)) return node;
    return read(node->type, node->buffer,
                wrapped(node->indices, whole.buffers[node->buffer].type.shape, cuts[node->buffer]));
  };
  for (int id = 0; id < whole.kernels.size() && !cuts.empty(); ++id) {
    Kernel& kernel = definition.kernels[id];
    rewrite_kernel(kernel, shrink);
    kernel.store = shrink(whole.read(kernel.output, kernel.store))->indices;
    if (places[id].maximum) places[id].maximum = shrink(places[id].maximum);
  }
  return definition;
}

bool covers_once(const std::vector<Loop>& loops, int axis, const Size& extent) {
  std::vector<Loop> digits;
  std::copy_if(loops.begin(), loops.end(), std::back_inserter(digits),
               [&](const Loop& loop) { return loop.axis == axis && loop.extent > 1; });
  std::sort(digits.begin(), digits.end(),
            [](const Loop& a, const Loop& b) { return a.stride < b.stride; });
  int64_t reach = 1;
  for (const Loop& digit : digits) {
    if (digit.stride != reach || digit.extent > kLongestLoop / reach) return false;
    reach *= digit.extent;
  }
  return reach >= extent.most();
}

int64_t bytes_in_use(const Definition& definition) {
  int64_t bytes = 0;
  for (const Buffer& buffer : definition.buffers) {
    const int64_t whole = buffer.type.bytes().most();
    bytes += buffer.role == Role::temporary && whole > kMostTemporaryBytes ? 0 : whole;
  }
  return bytes;
}

void pad_rows(TensorType& type) {
  constexpr int64_t kLine = 64;
  const int size = byte_size(type.dtype);
  if (!type.shape.empty() && type.shape.back() * size % (4 * kLine) == 0)
    type.shape.back() += kLine / size;
}

}  // namespace opsmith
