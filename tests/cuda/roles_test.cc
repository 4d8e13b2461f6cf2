#include <gmock/gmock.h>

#include "compiler/codegen/cuda_tensor_map.h"
#include "tests/cuda/ptxas.h"
#include "tests/cuda/samples.h"

namespace opsmith {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

const Config kProducers = {{"wgmma", "2"}, {"split_k", "1"}};

// So few multiprocessors that a block has several rounds.
Device small_hopper() {
  Device device = test_device("cuda:sm_90");
  device.target.allow_tf32 = true;
  device.target.multiprocessors = 2;
  return device;
}

Program with_producers(const std::string& text, const Target& target,
                       const std::string& space = "direct") {
  const Definition definition = parse_task(text).definition;
  const std::vector<Space> spaces = spaces_for(definition, target);
  return lower(definition,
               std::ranges::find(spaces, space, &Space::name)->candidate(kProducers).schedule,
               target);
}

struct Form {
  const char* name;
  const char* task;
  // The operands that the copy engine takes.
  size_t maps;
  const char* space = "direct";
};
void PrintTo(const Form& form, std::ostream* out) { *out << form.name; }

const Form kForms[] = {
    {"boxes", "matmul(f16[136,264], f16[264,136])", 2},
    {"transposed_batch", "matmul(transpose(f16[3,264,72], perm=[0,2,1]), f16[3,264,64])", 2},
    {"odd_by_packed", "matmul(bf16[131,259], const bf16[259,67])", 1},
    {"bytes", "matmul(u8[130,272], const i8[272,70])", 2},
    {"bytes_by_columns", "matmul(i8[70,272], i8[272,66])", 1},
    {"tf32", "matmul(f32[130,132], f32[132,68])", 1},
    {"convolution",
     "relu(conv2d(f16[1,11,13,32], const f16[72,32,3,3], const f16[72], pads=1, layout=NHWC))", 1},
    {"planar_convolution", "conv2d(f32[1,16,9,8], const f32[65,16,3,3], pads=1)", 1},
    {"four_bit_weights",
     "matmul(f16[70,256], dequantize(const i4[256,72], const f16[8,72], axis=0, block_size=32))",
     1},
    {"few_rows",
     "matmul(f16[11,288], dequantize(const i4[288,136], const f16[9,136], axis=0, block_size=32))",
     1},
    {"one_row",
     "matmul(bf16[1,256], transpose(dequantize(const u4[70,256], const bf16[70,4], const u4[70,4], "
     "block_size=64)))",
     0},
    {"attention", "attention(f16[1,2,70,40], f16[1,2,201,40], f16[1,2,201,24])", 3, "attention"},
    {"causal_attention",
     "attention(bf16[1,1,200,72], bf16[1,1,200,72], bf16[1,1,200,72], causal=1)", 3, "attention"},
    {"odd_attention", "attention(f16[1,2,37,21], f16[1,1,150,21], f16[1,1,150,11], f16[37,150])", 0,
     "attention"},
};

class Producers : public testing::TestWithParam<Form> {};

TEST_P(Producers, AgreeWithTheReference) {
  const Device device = small_hopper();
  const Program program = with_producers(GetParam().task, device.target, GetParam().space);
  const Routine& product = *std::ranges::find(program.routines, true, &Routine::exact_generation);
  EXPECT_EQ(tensor_maps_of(product, program.buffers).value().size(), GetParam().maps);
  expect_right({"", GetParam().task, GetParam().space, 3, kProducers}, device.target, device);
}
INSTANTIATE_TEST_SUITE_P(Cuda, Producers, testing::ValuesIn(kForms),
                         testing::PrintToStringParamName());

TEST(TensorMaps, FollowTheGapsOfAWindowOrAreRefused) {
  Program program =
      with_producers("matmul(f16[2,72,256], const f16[256,64])", small_hopper().target);
  const auto maps_in = [&](Shape shape) {
    program.buffers[0].type.shape = std::move(shape);
    return tensor_maps_of(program.routines.back(), program.buffers);
  };
  EXPECT_EQ(maps_in({2, 72, 256}).value()[0].strides[0], 512);
  EXPECT_EQ(maps_in({2, 72, 320}).value()[0].strides[0], 640);
  EXPECT_EQ(maps_in({2, 80, 256}), std::nullopt);
}

// As the plan asks for where a window has defeated them.
TEST(TensorMaps, AreNotNeededByProducers) {
  Device device = small_hopper();
  device.target.features.erase("copy_engine");
  const std::string task = "attention(f16[1,1,64,16], f16[1,1,72,16], f16[1,1,72,16])";
  const std::string loops = to_string(with_producers(task, device.target, "attention"));
  EXPECT_THAT(loops, testing::AllOf(HasSubstr("await_phase"), Not(HasSubstr("copy_box"))));
  expect_right({"", task, "attention", 1, kProducers}, device.target, device);
}

TEST(CudaDefaults, PersistentBlocksCoverASquarePatchOfTiles) {
  const Program program =
      with_producers("matmul(f16[4096,4096], f16[4096,4096])", parse_target("cuda:sm_90"));
  EXPECT_EQ(program.routines[0].items, 128);
  EXPECT_EQ(program.routines[0].block_threads, 384);
}

TEST_F(Ptxas, KeepsProducersAndConsumersInTheirRegisters) {
  Target target = parse_target("cuda:sm_90");
  target.allow_tf32 = true;
  for (const char* task :
       {"matmul(f16[4096,4096], f16[4096,4096])", "matmul(u8[4096,4096], const i8[4096,4096])",
        "matmul(f32[2000,4096], f32[4096,4000])",
        "conv2d(bf16[32,56,56,128], const bf16[256,128,3,3], pads=1, layout=NHWC)",
        ("matmul(f16[4096,4096], dequantize(const i4[4096,4096], const f16[32,4096], axis=0, "
         "block_size=128))")}) {
    SCOPED_TRACE(task);
    const Program program = with_producers(task, target);
    const std::string ptx = generate_code({&program, 1}, target, CodeFormat::assembly);
    EXPECT_THAT(ptx, HasSubstr("cp.async.bulk.tensor"));
    const std::string report = assemble(ptx, "-v -arch=sm_90a");
    EXPECT_THAT(report, Not(ContainsRegex("serialized|ignored|[1-9][0-9]* bytes (spill|stack)")));
    // With fewer at the start, the consumers would wait for their registers for ever.
    EXPECT_THAT(report, HasSubstr("Used 168 registers"));
  }
}

TEST_F(Ptxas, KeepsAttentionAndFewRowsAsynchronous) {
  const Target target = parse_target("cuda:sm_90");
  for (const auto& [task, space] :
       {std::pair{"attention(f16[4,16,2048,128], f16[4,16,2048,128], f16[4,16,2048,128])",
                  "attention"},
        {"attention(bf16[4,16,1500,64], bf16[4,16,1500,64], bf16[4,16,1500,64], causal=1)",
         "attention"},
        {"matmul(f16[16,4096], dequantize(const i4[4096,4096], const f16[32,4096], axis=0, "
         "block_size=128))",
         "direct"}}) {
    SCOPED_TRACE(task);
    const Program program = with_producers(task, target, space);
    const std::string ptx = generate_code({&program, 1}, target, CodeFormat::assembly);
    EXPECT_THAT(ptx, HasSubstr("cp.async.bulk.tensor"));
    EXPECT_THAT(ptx, HasSubstr("wgmma.mma_async"));
    const std::string report = assemble(ptx, "-v -arch=sm_90a");
    EXPECT_THAT(report, Not(ContainsRegex("serialized|ignored|[1-9][0-9]* bytes (spill|stack)")));
    if (ptx.find("setmaxnreg") != std::string::npos)
      EXPECT_THAT(report, HasSubstr("Used 168 registers"));
  }
}

}  // namespace
}  // namespace opsmith
