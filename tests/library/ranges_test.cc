// Plans and libraries whose shapes vary, against those for each fixed shape.
#include <fmt/format.h>

#include <set>

#include "compiler/base/error.h"
#include "compiler/base/file.h"
#include "compiler/execute/guarded_buffer.h"
#include "compiler/plan/size_table.h"
#include "tests/library/fixture.h"

namespace opsmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// With a copy of an input, a sum over what may be nothing, and a concatenation.
constexpr const char* kLayers = R"(
  dim T = 1..70
  dim past = 0..9
  input x = f32[T, 24]
  input cache = f32[past, 24]
  input mask = f32[T + past, 1]
  const w1 = f32[24, 40]
  const w2 = f32[40, 7]
  all = concat(cache, x, axis=0)
  y = softmax(matmul(relu(matmul(all, w1)), w2), axis=1) * mask
  total = reduce_sum(cache, axes=[0], keepdims=0)
  output y, total, cache)";

// What kLayers gives, from a graph of fixed shapes, which can hold no empty tensor.
std::vector<Tensor> fixed_results(NamedTensors operands) {
  const Tensor cache = operands.at("cache");
  const Size rows = operands.at("mask").type().shape[0];
  Tensor& all = operands["all"] = Tensor({DType::f32, {rows, 24}});
  Tensor total({DType::f32, {24}});
  const int64_t cached = cache.type().elements();
  for (int64_t at = 0; at < all.type().elements(); ++at) {
    all.set(at, at < cached ? cache.get(at) : operands.at("x").get(at - cached));
    if (at < cached) total.set(at % 24, total.get(at % 24) + cache.get(at));
  }
  const Graph graph = graph_of(fmt::format(R"(
    input all = f32[{0}, 24]; input mask = f32[{0}, 1]; const w1 = f32[24, 40]; const w2 = f32[40, 7]
    y = softmax(matmul(relu(matmul(all, w1)), w2), axis=1) * mask; output y)",
                                           rows));
  return {run_untuned(graph, operands, test_device()).at("y"), total, cache};
}

// Each tensor ends at a guard page, or is null if it is empty.
std::vector<Tensor> run_guarded(const Signature& signature, const Executable::Loaded& loaded,
                                const Runner& runner, const NamedTensors& operands,
                                const Extents& extents) {
  std::vector<GuardedBuffer> buffers;
  const auto allocate = [&](const TensorType& type) -> void* {
    const int64_t alignment = std::max<int64_t>(runner.executor()->alignment, 4);
    return type.bytes() == 0 ? nullptr
                             : buffers.emplace_back(runner, type.bytes(), alignment).data();
  };
  std::vector<std::vector<int64_t>> shapes;
  std::vector<void*> inputs;
  for (const auto& [name, type, replaces] : signature.inputs) {
    const Tensor& given = operands.at(name);
    shapes.emplace_back(given.type().shape.begin(), given.type().shape.end());
    runner.copy(inputs.emplace_back(allocate(given.type())), given.data(), given.type().bytes());
  }
  std::vector<const int64_t*> pointers;
  for (const std::vector<int64_t>& shape : shapes) pointers.push_back(shape.data());
  loaded.resize(pointers.data());

  std::vector<TensorType> types;
  std::vector<void*> outputs;
  for (const auto& [name, type, replaces] : signature.outputs)
    outputs.push_back(allocate(types.emplace_back(type.dtype, shape_at(type.shape, extents))));
  loaded.call(inputs.data(), outputs.data(), nullptr);
  std::vector<Tensor> results;
  for (size_t at = 0; at < outputs.size(); ++at)
    results.push_back(runner.download(types[at], outputs[at]));
  for (const GuardedBuffer& buffer : buffers) EXPECT_TRUE(buffer.margins_intact());
  return results;
}

void expect_fixed_results(const Executable& executable, const Device& device) {
  const Runner runner(device, device.target);
  NamedTensors operands;
  const auto draw = [&](const std::vector<Signature::Entry>& entries, const Extents& extents) {
    for (const Signature::Entry& each : entries) {
      const TensorType type{each.type.dtype, shape_at(each.type.shape, extents)};
      operands[each.name] = random_tensor(type, -1, 1, type.elements());
    }
  };
  draw(executable.signature.constants, {});
  const void* const pointers[] = {operands.at("w1").data(), operands.at("w2").data()};
  const Executable::Loaded loaded = executable.load(runner, pointers);
  for (const auto& [rows, past] : {std::pair(70, 9), {1, 0}, {37, 0}, {13, 4}}) {
    SCOPED_TRACE(fmt::format("T={} past={}", rows, past));
    const Extents extents = {{"T", rows}, {"past", past}};
    draw(executable.signature.inputs, extents);
    const std::vector<Tensor> expected = fixed_results(operands);
    const std::vector<Tensor> results =
        run_guarded(executable.signature, loaded, runner, operands, extents);
    for (size_t output = 0; output < results.size(); ++output) {
      const Tensor& fixed = expected.at(output);
      ASSERT_EQ(results[output].type(), fixed.type());
      for (int64_t at = 0; at < fixed.type().elements(); ++at)
        ASSERT_NEAR(results[output].get(at), fixed.get(at), 1e-4) << output << " " << at;
    }
  }
}

TEST(Sizes, TheTableAgreesWithTheCompilerAtEveryExtent) {
  const std::vector<Dimension> dimensions = {{"a", 0, 20}, {"b", 3, 9}};
  const Size a(dimensions[0]);
  const Size b(dimensions[1]);
  const Shape sizes = {7, b, a * b + 2, floor_div(a - 3 * b, 4), ceil_div(a, 8) * ceil_div(b, 2)};
  SizeTable table(dimensions);
  table.add_tensor("x", {a, b}, true);
  std::vector<int32_t> entries;
  for (const Size& size : sizes) entries.push_back(table.add(size));
  const int32_t middle = table.add_where(b, a * b, 30, 60);
  opsmith_sizes described = table.counts();
  described.entries = table.entries().data();
  std::vector<int64_t> values(described.count);
  for (values[0] = 0; values[0] <= 20; ++values[0]) {
    for (values[1] = 3; values[1] <= 9; ++values[1]) {
      opsmith_compute_sizes(&described, values.data());
      for (size_t at = 0; at < sizes.size(); ++at)
        ASSERT_EQ(values[entries[at]], sizes[at].at({{"a", values[0]}, {"b", values[1]}}));
      const int64_t work = values[0] * values[1];
      ASSERT_EQ(values[middle], work > 30 && work <= 60 ? values[1] : 0);
    }
  }
}

TEST(Ranges, OnePlanServesEveryExtentInTheEmulator) {
  const Device gpu = test_device("cuda:sm_80");
  expect_fixed_results(executable_of(plan_of(graph_of(kLayers), gpu.target)), gpu);
}

class RangedLibrary : public testing::Test {
 protected:
  RangedLibrary() { write_library(plan_of(graph_of(kLayers), cpu.target), folder / "net.so"); }

  const TemporaryFolder folder;
  const Device cpu = test_device("cpu", 2);
};

TEST_F(RangedLibrary, ServesEveryExtentUpToAGuardPage) {
  expect_fixed_results(open_library(folder / "net.so"), cpu);
}

TEST_F(RangedLibrary, DescribesItsShapesAndNamesTheDimensionAtFault) {
  EXPECT_THAT(read_file(folder / "net.h"), HasSubstr("dimensions[1]  \"past\"  0..9"));
  const opsmith_library& library = table_of(folder / "net.so");
  const opsmith_info& info = *library.info();
  ASSERT_EQ(info.dimension_count, 2);
  EXPECT_STREQ(info.dimensions[0]->name, "T");
  EXPECT_EQ(info.dimensions[0]->most, 70);
  EXPECT_STREQ(info.outputs[0]->extents[0], "T+past");
  EXPECT_EQ(info.outputs[0]->shape[0], 79);
  EXPECT_EQ(info.outputs[0]->bytes, 79 * 7 * 4);

  using Pair = std::array<int64_t, 2>;
  Pair x, cache, mask, y;
  int64_t* const inputs[] = {x.data(), cache.data(), mask.data()};
  int64_t* const outputs[] = {y.data(), nullptr, nullptr};
  ASSERT_EQ(library.shapes(Pair{5, 2}.data(), inputs, outputs), OPSMITH_OK);
  EXPECT_THAT((std::vector{x, cache, mask, y}),
              ElementsAre(Pair{5, 24}, Pair{2, 24}, Pair{7, 1}, Pair{7, 7}));
  EXPECT_EQ(library.shapes(Pair{5, 10}.data(), inputs, outputs), OPSMITH_INVALID_ARGUMENT);
  EXPECT_STREQ(library.error(), "past is 10, outside its range 0..9");

  std::vector<float> data(24 * 40);
  void* const pointers[] = {data.data(), data.data(), data.data()};
  opsmith_context* context = nullptr;
  ASSERT_EQ(library.create(pointers, nullptr, &context), OPSMITH_OK);
  const auto expect_no_extents = [&] {
    EXPECT_EQ(library.run(context, pointers, pointers, nullptr), OPSMITH_INVALID_ARGUMENT);
    EXPECT_THAT(library.error(), HasSubstr("T has no extent"));
  };
  expect_no_extents();
  const auto error_with = [&](int64_t& extent, int64_t wrong) -> std::string {
    y = {};
    EXPECT_EQ(library.resize(context, inputs, outputs), OPSMITH_OK);
    EXPECT_EQ(y, (Pair{7, 7}));
    const int64_t right = std::exchange(extent, wrong);
    EXPECT_EQ(library.resize(context, inputs, outputs), OPSMITH_INVALID_ARGUMENT);
    const std::string error = library.error();
    expect_no_extents();
    extent = right;
    return error;
  };
  EXPECT_EQ(error_with(x[0], 71), "T is 71 in axis 0 of 'x', outside its range 1..70");
  EXPECT_EQ(error_with(x[0], 0), "T is 0 in axis 0 of 'x', outside its range 1..70");
  EXPECT_EQ(error_with(x[1], 23), "axis 1 of 'x' is 23, but must be 24");
  EXPECT_EQ(error_with(mask[0], 8), "axis 0 of 'mask' is 8, but must be T+past, which is 7");
  EXPECT_EQ(library.resize(context, nullptr, nullptr), OPSMITH_INVALID_ARGUMENT);
  EXPECT_STREQ(library.error(), "the shape of 'x' is null");

  ASSERT_EQ(library.resize(context, inputs, nullptr), OPSMITH_OK);
  void* const without_cache[] = {data.data(), nullptr, data.data()};
  EXPECT_EQ(library.run(context, without_cache, pointers, nullptr), OPSMITH_INVALID_ARGUMENT);
  EXPECT_STREQ(library.error(), "the pointer to 'cache' is null");
  library.destroy(context);
}

class Variants : public testing::Test {
 protected:
  static constexpr const char* kText = R"(
    dim T = 0..64
    input x = f32[T, 32]
    const w = f32[32, 48]
    y = softmax(matmul(x, w), axis=1)
    output y)";

  // The same schedule each time, so that every variant packs alike.
  Plan plan_with(const std::vector<int64_t>& switches) const {
    return make_plan(partition(graph_of(kText)), cpu.target, [&](const Task& task) {
      const Schedule schedule = default_schedule(task.definition, cpu.target);
      std::vector<Variant> variants;
      for (const int64_t rows : switches)
        variants.push_back({schedule, work_of(task.definition).at({{"T", rows}})});
      return variants;
    });
  }

  const Device cpu = test_device();
};

TEST_F(Variants, ShareTheirWeightsAndTheirScratch) {
  EXPECT_EQ(plan_with({4, 20, 64}).arena_bytes, plan_with({64}).arena_bytes);
}

TEST_F(Variants, ACallRunsOnlyTheOneForItsWork) {
  const Plan plan = plan_with({4, 20, 30});
  std::vector<size_t> variant_of_routine;
  for (size_t program = 0; program < plan.programs.size(); ++program)
    variant_of_routine.insert(variant_of_routine.end(), plan.programs[program].routines.size(),
                              program % 3);
  const Runner runner(cpu, cpu.target);
  const Tensor w({DType::f32, {32, 48}});
  const void* const constant = w.data();
  const Executable::Loaded loaded = executable_of(plan).load(runner, &constant);
  static std::set<int32_t> launched;
  runner.executor()->launch = [](opsmith_executor*, void*, int32_t routine, int64_t, void* const*,
                                 void*) {
    launched.insert(routine);
    return OPSMITH_OK;
  };
  const auto variants_at = [&](int64_t rows) {
    const int64_t shape[] = {rows, 32};
    const int64_t* const shapes[] = {shape};
    loaded.resize(shapes);
    launched.clear();
    loaded.call(nullptr, nullptr, nullptr);
    std::set<size_t> variants;
    for (const int32_t routine : launched) variants.insert(variant_of_routine[routine]);
    return variants;
  };
  for (const auto& [rows, variant] : {std::pair(1, 0), {4, 0}, {5, 1}, {20, 1}, {21, 2}, {64, 2}})
    EXPECT_THAT(variants_at(rows), ElementsAre(variant)) << rows;
}

}  // namespace
}  // namespace opsmith
