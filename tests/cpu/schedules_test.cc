// Random schedules of every template, on shapes that no tile divides, against the reference.
#include "tests/support/execution.h"

namespace opsmith {
namespace {

struct Case {
  const char* name;
  const char* task;
};

void PrintTo(const Case& value, std::ostream* stream) { *stream << value.name; }

constexpr Case kCases[] = {
    {"prime_matmul", "matmul(f32[127,131], const f32[131,113])"},
    {"batched_matmul", "matmul(f32[3,17,70], f32[3,70,37])"},
    {"transposed_matmul", "matmul(f32[13,67], transpose(f32[21,67]))"},
    {"matrix_vector", "matmul(f32[37,83], f32[83])"},
    {"vector_matrix", "relu(add(matmul(f32[1,83], const f32[83,150]), const f32[150]))"},
    {"nchw_conv", "conv2d(f32[1,3,13,17], const f32[7,3,3,3])"},
    {"padded_conv",
     "relu(conv2d(f32[2,9,11,37], const f32[21,37,3,3], const f32[21], pads=1, layout=NHWC))"},
    {"residual_conv",
     "add(conv2d(f32[1,5,10,7], const f32[19,5,3,3], pads=[2,0,1,3]), f32[1,19,11,8])"},
    {"strided_conv",
     "conv2d(f32[1,19,23,3], const f32[35,3,5,7], strides=2, pads=[2,3], layout=NHWC)"},
    {"dilated_conv",
     "conv2d(f32[1,11,13,6], const f32[18,6,3,3], dilations=[2,3], pads=[2,3], layout=NHWC)"},
    {"mostly_padding", "conv2d(f32[1,2,3,4], const f32[5,4,3,3], pads=9, layout=NHWC)"},
    {"runtime_weights", "conv2d(f32[1,7,9,5], f32[20,5,3,2], pads=1, layout=NHWC)"},
    {"grouped_conv", "conv2d(f32[1,7,9,24], const f32[36,8,3,3], group=3, pads=1, layout=NHWC)"},
    {"small_groups", "conv2d(f32[1,5,9,40], const f32[40,8,3,3], group=5, pads=1, layout=NHWC)"},
    {"depthwise", "conv2d(f32[1,11,19,37], const f32[37,1,3,3], group=37, pads=1, layout=NHWC)"},
    {"nchw_depthwise", "conv2d(f32[1,3,9,45], const f32[3,1,3,3], group=3, strides=2, pads=1)"},
    {"transposed_conv", "conv_transpose(f32[1,5,4,7], const f32[5,18,3,3], strides=2, pads=1)"},
    {"deformable_conv", "deform_conv2d(f32[1,3,7,19], const f32[5,3,3,3], f32[1,18,7,19], pads=1)"},
    {"max_pool", "max_pool(f32[1,11,13,21], kernel_shape=3, strides=2, pads=1, layout=NHWC)"},
    {"average_pool", "average_pool(f32[1,2,9,41], kernel_shape=3, strides=2, pads=1)"},
    {"global_pool", "global_average_pool(f32[2,19,7,7])"},
    {"softmax", "softmax(f32[3,7,45])"},
    {"column_softmax", "log_softmax(f32[3,7,45], axis=1)"},
    {"layer_norm", "layer_norm(f32[13,77], const f32[77], const f32[77])"},
    {"broadcast", "gelu(add(f32[5,1,37], f32[7,1]))"},
    {"transpose", "transpose(f32[5,19,23], perm=[2,0,1])"},
    {"transpose_in_strips", "add(f32[2,37,83], transpose(f32[2,83,37], perm=[0,2,1]))"},
    {"embedding", "gather(f32[11,37], i64[3,5])"},
    {"narrow_embedding", "gather(const i8[11,37], i32[7])"},
    {"scalar", "mul(f32[1], f32[1])"},
    {"u8_matmul", "matmul(u8[13,70], const i8[70,37])"},
    {"unsigned_matmul", "matmul(u8[7,33], u8[33,21])"},
    {"i8_conv", "conv2d(i8[1,7,9,12], const i8[19,12,3,3], const i32[19], pads=1, layout=NHWC)"},
    {"wide_i8_conv", "conv2d(i8[1,5,7,11], const u8[35,11,3,3], pads=1, layout=NHWC)"},
    {"i8_nchw_conv", "conv2d(i8[1,3,7,9], const i8[10,3,3,3], pads=1)"},
    {"i8_depthwise", "conv2d(u8[1,5,9,21], const i8[21,1,3,3], group=21, pads=1, layout=NHWC)"},
    {"runtime_bf16_matmul", "matmul(bf16[2,9,21], bf16[2,21,35])"},
    {"runtime_u8_matmul", "matmul(u8[9,22], i8[22,50])"},
    {"streamed_matrix", "matmul(f32[1,67], f32[67,1601])"},
    {"bf16_matmul", "matmul(bf16[13,35], const bf16[35,37])"},
    {"f16_matmul", "matmul(f16[13,35], f16[35,37])"},
};

class CpuSchedules : public testing::TestWithParam<Case> {};

TEST_P(CpuSchedules, AgreeWithTheReference) {
  const Device device = test_device("cpu", 2);
  EXPECT_TRUE(schedules_agree(GetParam().task, device, 5));
  // Narrower vectors, and the fallbacks for machines without dot instructions.
  if (device.target.has("avx512f") || device.target.has("avxvnni")) {
    EXPECT_TRUE(schedules_agree(GetParam().task, test_device("cpu:core-avx2"), 2));
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuSchedules, testing::ValuesIn(kCases));

TEST(StackedTiles, AgreeWithTheReferenceAtBordersAndTails) {
  const Device device = test_device("cpu", 2);
  for (const char* attributes : {"pads=0", "pads=1", "pads=1, strides=2", "pads=2, dilations=2"}) {
    const Task task =
        parse_task(std::string("relu(conv2d(f32[2,13,10,21], const f32[21,1,3,3], group=21, ") +
                   attributes + ", layout=NHWC))");
    const Space space = spaces_for(task.definition, device.target).front();
    for (const Config& pinned : {Config{{"stack", "2"}, {"unroll_window", "1"}},
                                 Config{{"stack", "3"}, {"unroll_window", "0"}}}) {
      const std::vector<Candidate> candidates = random_candidates(space, 2, 0, pinned);
      ASSERT_EQ(candidates.size(), 2) << task.text;
      for (const Candidate& candidate : candidates) {
        EXPECT_EQ(candidate.config.at("stack"), pinned.at("stack"));
        EXPECT_TRUE(agrees(task, candidate.schedule, device));
      }
    }
  }
}

}  // namespace
}  // namespace opsmith
