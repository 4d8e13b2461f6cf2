// Weights are widened where they are used, and stay narrow in memory.
#include "tests/numbers/on_device.h"

namespace opsmith {
namespace {

struct Case {
  const char* name;
  const char* text;
};

const Case kCases[] = {
    {"FourBitBlocks",
     "matmul(f32[3,96], dequantize(const u4[96,64], const f32[3,64], const u4[3,64], axis=0, "
     "block_size=32))"},
    {"TransposedWithARaggedBlock",
     "relu(matmul(f32[1,75], transpose(dequantize(const i4[64,75], const f32[64,5], "
     "block_size=16))))"},
    {"TransposedCodes",
     "matmul(f32[2,64], dequantize(transpose(const u4[64,64]), const f32[64], 8))"},
    {"EightBitChannels",
     "matmul(f32[2,64], transpose(dequantize(const i8[64,64], const f32[64], axis=0)))"},
    {"HalfCast", "matmul(f32[2,64], f32(const bf16[64,64]))"},
    {"HalfScales",
     "f32(matmul(f16[2,64], dequantize(const i4[64,64], const f16[2,64], axis=0, block_size=32)))"},
    {"HalfScalesReshaped",
     "f32(f16[4096] * reshape(dequantize(const i8[64,64], const f16[64]), shape=[4096]))"},
    {"Elementwise", "f32[64,64] + f32(const f16[64,64])"},
    {"ConvolutionAndBatchNorm",
     "const var = f32[16]; batch_norm(conv2d(f32[1,32,5,5], dequantize(const i8[16,32,3,3], const "
     "f32[16], axis=0), pads=1),"
     "const f32[16], const f32[16], const f32[16], var)"},
    {"Embedding",
     "gather(dequantize(const u4[100,64], const f32[100,2], const u4[100,2], block_size=32), "
     "i64[2,9])"},
    {"EmbeddingInBlocksOfRows",
     "gather(transpose(dequantize(const i8[48,100], const f32[48,7], block_size=16)), i32[30])"},
    {"HalfEmbedding", "gather(f32(const f16[100,64]), i64[9])"},
    {"UsersOwnFormat",
     "const codes = u8[64,32]; const table = f32[16]; const scale = f32[64,2]\n"
     "w[k:64, n:64] = table[codes[n, k / 2] >> k % 2 * 4 & 15] * scale[n, k / 32]\n"
     "matmul(f32[2,64], w)"},
    {"GatedBlockWithAResidual",
     "input x = f32[2,64]; r = x + f32[2,64]; n = rms_norm(r, const f32[64])\n"
     "gate = matmul(n, dequantize(const i4[64,128], const f32[128]))\n"
     "up = matmul(n, dequantize(const i4[64,128], const f32[128]))\n"
     "r + matmul(silu(gate) * up, dequantize(const i4[128,64], const f32[64]))"},
    {"QuantisedActivations",
     "input x = f32[2,64]; s = block_scale(x, block_size=32)\n"
     "matmul(dequantize(quantize(x, s, block_size=32, to=i8), s, block_size=32),"
     "dequantize(const i4[64,64], const f32[2,64], axis=0, block_size=32))"},
};

class NarrowWeights : public testing::TestWithParam<Case> {
 protected:
  const Graph graph_ = parse_graph("", GetParam().text);
};
INSTANTIATE_TEST_SUITE_P(, NarrowWeights, testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

TEST_P(NarrowWeights, AreNeverStoredWide) {
  int64_t largest = 0;
  for (const Value& value : graph_.values) {
    if (value.source == Value::Source::declared) largest = larger(largest, value.type.bytes());
  }
  const Partition parts = partition(graph_);
  for (const Step& step : parts.steps) {
    if (step.at_load)
      EXPECT_LE(parts.graph.values[step.outputs[0]].type.bytes(), largest) << step.task;
    if (step.at_load || step.task.empty()) continue;
    const Definition definition = parse_task(step.task).definition;
    for (const Buffer& buffer : definition.buffers) {
      if (buffer.role == Role::temporary) EXPECT_LE(buffer.type.bytes(), largest) << step.task;
    }
  }
}

TEST_P(NarrowWeights, GiveTheSameNumbers) {
  const Tensors operands = operands_for(graph_);
  const Tensors expected = interpret(graph_, operands);
  const double tolerance =
      std::string_view(GetParam().name).starts_with("HalfScales") ? 2e-3 : 1e-5;
  for (const char* target : {"cpu", "cuda:sm_80"})
    EXPECT_TRUE(close(run_untuned(graph_, operands, test_device(target)), expected, tolerance))
        << target;
}

TEST(ScaledActivations, EnterTheProductAsCodes) {
  const Partition parts = partition(parse_graph("", std::end(kCases)[-1].text));
  const Definition product = parse_task(parts.steps.back().task).definition;
  EXPECT_EQ(product.kernels.size(), 1);
  EXPECT_EQ(product.buffers[0].type, (TensorType{DType::i8, {2, 64}}));
}

TEST(Broadcasts, StayAtLoad) {
  const Partition parts =
      partition(parse_graph("", "f32[64,64] + exp(f32(const f16[64,1]) * const f32[64])"));
  EXPECT_EQ(parts.steps.back().task, "add(f32[64,64], const f32[64,64])");
}

}  // namespace
}  // namespace opsmith
