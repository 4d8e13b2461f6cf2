// Branches, loops and sequences. All are resolved at import, and leave no trace in the graph.
#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/onnx/translation.h"

namespace opsmith {
namespace {

// What one concat can join.
constexpr int64_t kMaxSteps = 1024;

int64_t single_integer(const NodeView& node, const GraphBuilder& build, size_t position) {
  const Tensor data = node.constant_input(position);
  if (data.type().elements() != 1 || is_float(data.type().dtype))
    build.refuse("{}, but must be one integer or bool", build.described(node.input(position)));
  return data.get_int(0);
}

void check_steps(const GraphBuilder& build, int64_t steps) {
  if (steps > kMaxSteps) build.refuse("it has more than {} steps, which is the limit", kMaxSteps);
}

int joined_along(const NodeView& node, GraphBuilder& build, std::vector<int> parts, int64_t axis) {
  if (parts.empty()) build.refuse("it joins no tensors, so the result has no shape");
  return translate_as("Concat", node, build, std::move(parts), {{"axis", axis}})[0];
}

// Joins the parts along a new axis.
int stacked(const NodeView& node, GraphBuilder& build, std::vector<int> parts, int64_t axis) {
  for (int& part : parts)
    part = translate_as("Unsqueeze", node, build, {part}, {{"axes", Integers{axis}}})[0];
  return joined_along(node, build, std::move(parts), axis);
}

// The tensor at `position` along `axis`, without that axis.
int entry_of(GraphBuilder& build, int x, int64_t axis, int64_t position) {
  Shape shape = build.shape(x);
  shape.erase(shape.begin() + axis);
  return build.reshape(build.slice(x, axis, position, 1), shape);
}

Results branch(const NodeView& node, GraphBuilder& build) {
  return node.run(single_integer(node, build, 0) != 0 ? "then_branch" : "else_branch", {});
}

// The values that one step of a loop hands to the next, and those that each step leaves behind.
struct Steps {
  Results carried;
  std::vector<Results> trails;

  Steps(const NodeView& node, const GraphBuilder& build, size_t first, size_t count) {
    if (node.source().outputs.size() < count)
      build.refuse("it needs an output for each of its {} carried values", count);
    for (size_t i = 0; i < count; ++i) carried.push_back(node.input(first + i));
    trails.resize(node.source().outputs.size() - count);
  }

  // The body's results from `first` on.
  void take(const GraphBuilder& build, const Results& results, size_t first) {
    const size_t count = first + carried.size() + trails.size();
    if (results.size() != count)
      build.refuse("its body has {} outputs, and needs {}", results.size(), count);
    for (int& value : carried) value = results[first++];
    for (Results& trail : trails) trail.push_back(results[first++]);
  }
};

Results loop(const NodeView& node, GraphBuilder& build) {
  Steps steps(node, build, 2, std::max<size_t>(node.inputs().size(), 2) - 2);
  const int64_t limit = node.has_input(0) ? single_integer(node, build, 0) : INT64_MAX;
  bool goes_on = !node.has_input(1) || single_integer(node, build, 1) != 0;
  for (int64_t step = 0; goes_on && step < limit; ++step) {
    check_steps(build, step + 1);
    Results inputs = {build.scalar(DType::i64, static_cast<double>(step)),
                      build.scalar(DType::boolean, 1)};
    inputs.insert(inputs.end(), steps.carried.begin(), steps.carried.end());
    const Results results = node.run("body", inputs);
    steps.take(build, results, 1);
    if (!node.has_input(1)) continue;
    const std::optional<Tensor> condition = build.known(results[0]);
    if (!condition || condition->type().elements() != 1)
      build.refuse("its condition must be known at import, from shapes and small constants alone");
    goes_on = condition->get_int(0) != 0;
  }
  Results results = steps.carried;
  for (const Results& trail : steps.trails) results.push_back(stacked(node, build, trail, 0));
  return results;
}

Results scan(const NodeView& node, GraphBuilder& build) {
  const int64_t scanned = node.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(node.inputs()))
    build.refuse("num_scan_inputs={} does not fit its {} inputs", scanned, node.inputs().size());
  const size_t first = node.inputs().size() - scanned;
  Steps steps(node, build, 0, first);
  const auto list = [&](const char* name, size_t count) {
    Integers values = node.integers(name, Integers(count));
    if (values.size() != count) build.refuse("{} must have {} entries", name, count);
    return values;
  };
  Integers axes = list("scan_input_axes", scanned);
  const Integers backwards = list("scan_input_directions", scanned);
  int64_t length = 0;
  for (int64_t i = 0; i < scanned; ++i) {
    const Shape shape = build.shape(node.input(first + i));
    axes[i] = node.axis(axes[i], std::ssize(shape));
    if (i > 0 && shape[axes[i]] != length) build.refuse("its scanned inputs differ in length");
    length = shape[axes[i]];
  }
  check_steps(build, length);
  for (int64_t step = 0; step < length; ++step) {
    Results inputs = steps.carried;
    for (int64_t i = 0; i < scanned; ++i) {
      const int64_t position = backwards[i] != 0 ? length - 1 - step : step;
      inputs.push_back(entry_of(build, node.input(first + i), axes[i], position));
    }
    steps.take(build, node.run("body", inputs), 0);
  }
  const Integers output_axes = list("scan_output_axes", steps.trails.size());
  const Integers reversed = list("scan_output_directions", steps.trails.size());
  Results results = steps.carried;
  for (size_t i = 0; i < steps.trails.size(); ++i) {
    if (reversed[i] != 0) std::ranges::reverse(steps.trails[i]);
    results.push_back(stacked(node, build, steps.trails[i], output_axes[i]));
  }
  return results;
}

// The place in a sequence that an input names. `room` is 1 where the end is such a place.
int64_t place_in(const NodeView& node, const GraphBuilder& build, size_t input, int64_t length,
                 int64_t room = 0) {
  const int64_t given =
      node.has_input(input) ? single_integer(node, build, input) : length + room - 1;
  if (given < -length || given >= length + room)
    build.refuse("position {} is outside a sequence of {}", given, length);
  return given < 0 ? given + length : given;
}

Results sequence_of_inputs(const NodeView& node, GraphBuilder& build) {
  Results items;
  for (size_t i = 0; i < node.inputs().size(); ++i) items.push_back(node.input(i));
  return {build.sequence(items)};
}

Results sequence_at(const NodeView& node, GraphBuilder& build) {
  const Results& items = build.items_of(node.input(0));
  node.input(1);
  return {items[place_in(node, build, 1, std::ssize(items))]};
}

Results sequence_insert(const NodeView& node, GraphBuilder& build) {
  Results items = build.items_of(node.input(0));
  items.insert(items.begin() + place_in(node, build, 2, std::ssize(items), 1), node.input(1));
  return {build.sequence(items)};
}

Results sequence_erase(const NodeView& node, GraphBuilder& build) {
  Results items = build.items_of(node.input(0));
  items.erase(items.begin() + place_in(node, build, 1, std::ssize(items)));
  return {build.sequence(items)};
}

Results sequence_length(const NodeView& node, GraphBuilder& build) {
  return {build.scalar(DType::i64, static_cast<double>(build.items_of(node.input(0)).size()))};
}

Results concat_from_sequence(const NodeView& node, GraphBuilder& build) {
  const auto join = node.integer("new_axis", 0) != 0 ? stacked : joined_along;
  return {join(node, build, build.items_of(node.input(0)), node.integer("axis"))};
}

Results split_to_sequence(const NodeView& node, GraphBuilder& build) {
  const int x = node.input(0);
  const int64_t axis = node.axis(node.integer("axis", 0), build.rank(x));
  const int64_t extent = build.shape(x)[axis];
  Integers sizes = node.has_input(1) ? node.integers_input(1) : Integers{1};
  if (!node.has_input(1) || build.rank(node.input(1)) == 0) {
    const int64_t size = std::min<int64_t>(sizes[0], std::max<int64_t>(extent, 1));
    if (size < 1) build.refuse("split must be positive");
    check_steps(build, ceil_div(extent, size));
    sizes.assign(extent / size, size);
    if (extent % size != 0) sizes.push_back(extent % size);
  }
  const bool drops = !node.has_input(1) && node.integer("keepdims", 1) == 0;
  Results items;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > extent - start) break;
    items.push_back(drops ? entry_of(build, x, axis, start) : build.slice(x, axis, start, size));
    start += size;
  }
  if (items.size() != sizes.size() || start != extent)
    build.refuse("cannot split {} into the sizes {}", extent, to_string(sizes));
  return {build.sequence(items)};
}

}  // namespace

std::vector<Translation> control_flow_translations() {
  constexpr size_t kAny = Translation::kAnyNumber;
  const auto taking = [](size_t sequences, Translation translation) {
    translation.sequence_inputs = sequences;
    return translation;
  };
  return {
      {"If", 1, {"else_branch", "then_branch"}, branch},
      taking(kAny, {"Loop", kAny, {"body"}, loop}),
      {"Scan",
       kAny,
       {"body", "num_scan_inputs", "scan_input_axes", "scan_input_directions", "scan_output_axes",
        "scan_output_directions"},
       scan,
       9},
      taking(1, {"ConcatFromSequence", 1, {"axis", "new_axis"}, concat_from_sequence}),
      taking(1, {"SequenceAt", 2, {}, sequence_at}),
      {"SequenceConstruct", kAny, {}, sequence_of_inputs},
      {"SequenceEmpty", 0, {"dtype"}, sequence_of_inputs},
      taking(1, {"SequenceErase", 2, {}, sequence_erase}),
      taking(1, {"SequenceInsert", 3, {}, sequence_insert}),
      taking(1, {"SequenceLength", 1, {}, sequence_length}),
      {"SplitToSequence", 2, {"axis", "keepdims"}, split_to_sequence},
  };
}

}  // namespace opsmith
