#include <fstream>
#include <future>
#include <random>

#include "compiler/base/error.h"
#include "compiler/base/file.h"
#include "compiler/codegen/targets.h"
#include "compiler/library/header_file.h"
#include "compiler/plan/arena.h"
#include "tests/library/fixture.h"

namespace opsmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Arena, BlocksInUseTogetherNeverOverlap) {
  std::mt19937 random(0);
  for (int round = 0; round < 50; ++round) {
    std::vector<Lifetime> blocks(30);
    for (Lifetime& block : blocks) {
      block.bytes = 1 + random() % 3000;
      block.first = random() % 20;
      block.last = block.first + random() % 5;
    }
    const auto [offsets, bytes] = lay_out_arena(blocks);
    for (size_t a = 0; a < blocks.size(); ++a) {
      ASSERT_EQ(offsets[a] % 256, 0);
      ASSERT_LE(offsets[a] + blocks[a].bytes, bytes);
      for (size_t b = 0; b < a; ++b) {
        ASSERT_TRUE(blocks[a].last < blocks[b].first || blocks[b].last < blocks[a].first ||
                    offsets[a] + blocks[a].bytes <= offsets[b] ||
                    offsets[b] + blocks[b].bytes <= offsets[a]);
      }
    }
  }
}

TEST(Plan, AChainCompilesItsTaskOnceReusesScratchAndKeepsOnlyWhatCallsRead) {
  std::string text = "input t0 = f32[64, 64]\n";
  for (int layer = 0; layer < 8; ++layer) {
    const std::string n = std::to_string(layer);
    text += "const w" + n + " = f32[64, 64]\nt" + std::to_string(layer + 1) + " = matmul(t" + n +
            ", tanh(w" + n + "))\n";
  }
  const Plan plan = plan_of(graph_of(text + "output t8"), test_device().target);
  constexpr int64_t kMatrix = 64 * 64 * 4;
  EXPECT_EQ(plan.programs.size(), 2);
  EXPECT_EQ(plan.signature.steps.size(), 8);
  EXPECT_EQ(plan.arena_bytes[OPSMITH_SCRATCH], 2 * kMatrix);
  EXPECT_LT(plan.arena_bytes[OPSMITH_KEPT], 2 * 8 * kMatrix);
  EXPECT_LE(plan.arena_bytes[OPSMITH_LOADING], 3 * kMatrix);
}

TEST(Plan, OutputsMayBeInputsConstantsAndViewsOfOneAnother) {
  const std::string text = R"(
    input x = f32[2, 3]
    const c = f32[6]
    a = relu(x)
    b = reshape(a, shape=[3, 2])
    d = exp(c)
    output x
    output a
    output b
    output c
    output d)";
  const Graph graph = graph_of(text);
  NamedTensors in = random_operands(graph);
  NamedTensors out = run_untuned(graph, in, test_device());
  for (int at = 0; at < 6; ++at) {
    EXPECT_EQ(out["x"].get(at), in["x"].get(at));
    EXPECT_EQ(out["a"].get(at), std::max(in["x"].get(at), 0.0));
    EXPECT_EQ(out["b"].get(at), out["a"].get(at));
    EXPECT_EQ(out["c"].get(at), in["c"].get(at));
    EXPECT_NEAR(out["d"].get(at), std::exp(in["c"].get(at)), 1e-5);
  }
}

class Library : public testing::Test {
 protected:
  std::string compile(const std::string& name, const Graph& graph, const Target& target) {
    write_library(plan_of(graph, target), folder / name);
    return folder / name;
  }

  // What a shell command in the folder prints. It must succeed.
  std::string shell(const std::string& command) {
    const std::string line = "cd '" + folder.path().string() + "' && (" + command + ") >out 2>&1";
    const int status = std::system(line.c_str());
    const std::string output = read_file(folder / "out");
    EXPECT_EQ(status, 0) << command << "\n" << output;
    return output;
  }

  const TemporaryFolder folder;
  const Device cpu = test_device("cpu", 2);
  const Graph product =
      graph_of("input x = f32[2,3]\nconst w = f32[3,2]\ny = relu(matmul(x, w))\noutput y");
};

TEST_F(Library, TheCExampleRunsWithOnlyTheCRuntime) {
  compile("model.so", product, cpu.target);
  EXPECT_EQ(shell(C_COMPILER " -std=c99 -pedantic -Wall -Werror -I. " EXAMPLES
                             "/call_library.c ./model.so -o example && ./example"),
            "y = [[14, 1], [32, 0]]\n");
  EXPECT_EQ(shell("ldd model.so | awk '/=>/ { print $1 }'"), "libc.so.6\n");
  EXPECT_EQ(shell("nm -D --defined-only --format=just-symbols model.so | LC_ALL=C sort | xargs"),
            "model_create model_destroy model_error model_info model_profile model_resize "
            "model_run model_shapes model_share opsmith_library_table\n");
}

TEST_F(Library, EmbedsWeightsTakesConstantsAndServesSeveralThreadsAtOnce) {
  Graph graph = graph_of(kNetwork);
  const NamedTensors operands = random_operands(graph);
  embed(graph, "w2", operands.at("w2"));
  const Executable library = open_library(compile("net.so", graph, cpu.target));
  ASSERT_EQ(library.signature.constants.size(), 1);
  EXPECT_EQ(library.signature.constants[0].name, "w1");
  EXPECT_EQ(to_string(library.signature.outputs[1].type), "f32[5,7]");

  const auto use = [&](uint64_t seed) {
    NamedTensors own = operands;
    own["w1"] = random_tensor(own["w1"].type(), -1, 1, seed);
    const Session session(library, cpu.target, cpu, own);
    for (int call = 0; call < 5; ++call) expect_network(session.run(), own);
    EXPECT_THAT(session.profile(), testing::Each(testing::Gt(0)));
  };
  auto other = std::async(std::launch::async, use, 10);
  use(11);
  other.get();
}

TEST_F(Library, TheSameWorkloadGivesTheSameBytes) {
  const std::string first = read_file(compile("model.so", product, cpu.target));
  EXPECT_TRUE(read_file(compile("model.so", product, cpu.target)) == first);
}

TEST_F(Library, RefusesBadArgumentsByName) {
  const opsmith_library& library = table_of(compile("model.so", product, cpu.target));
  float data[8] = {};
  const void* pointers[] = {data};
  opsmith_context* context = nullptr;
  EXPECT_EQ(library.create(nullptr, nullptr, &context), OPSMITH_INVALID_ARGUMENT);
  EXPECT_STREQ(library.error(), "the pointer to 'w' is null");
  opsmith_options options{sizeof options, -1};
  EXPECT_EQ(library.create(pointers, &options, &context), OPSMITH_INVALID_ARGUMENT);
  // A field past the size is one that the caller's header did not have.
  options.size = offsetof(opsmith_options, threads);
  ASSERT_EQ(library.create(pointers, &options, &context), OPSMITH_OK);
  void* misaligned[] = {reinterpret_cast<char*>(data) + 1};
  EXPECT_EQ(library.run(context, pointers, misaligned, nullptr), OPSMITH_INVALID_ARGUMENT);
  EXPECT_STREQ(library.error(), "'y' is not aligned to 4 bytes");
  library.destroy(context);
}

TEST_F(Library, RefusesACpuThatLacksAFeature) {
  // No CPU has both AMD's XOP and AVX-512.
  const Target target = parse_target(
      missing_host_features(parse_target("cpu:bdver2")).empty() ? "cpu:znver4" : "cpu:bdver2");
  const opsmith_library& library = table_of(compile("model.so", product, target));
  const float weights[6] = {};
  const void* constants[] = {weights};
  opsmith_context* context = nullptr;
  EXPECT_EQ(library.create(constants, nullptr, &context), OPSMITH_UNSUPPORTED);
  EXPECT_EQ(library.error(), "code for " + target.name() + " cannot run on this CPU, which lacks " +
                                 missing_host_features(target));
}

TEST_F(Library, OneForAArch64IsWrittenHereButNotRun) {
  const std::string path = compile("model.so", product, parse_target("cpu:neoverse-n1"));
  EXPECT_THAT([&] { open_library(path); }, ThrowsMessage<NoDevice>(HasSubstr("is for AArch64")));
}

TEST_F(Library, NamesNeverBreakTheHeader) {
  EXPECT_EQ(symbol_prefix("out/my-net.v2.so"), "my_net_v2");
  EXPECT_EQ(symbol_prefix("3d.so"), "lib_3d");
  EXPECT_EQ(symbol_prefix("pthread.so"), "lib_pthread");
  EXPECT_EQ(symbol_prefix("opsmith.so"), "lib_opsmith");
  Graph graph = product;
  const std::string name = "größe */ #error \"?\?/\n\\";
  graph.values[0].name = name;
  EXPECT_EQ(open_library(compile("@ größe.so", graph, cpu.target)).signature.inputs[0].name, name);
  shell(C_COMPILER " -std=c99 -Wall -Werror -fsyntax-only -x c ./@*.h");
}

TEST_F(Library, NeverReplacesOrLoadsAFileOfAnotherKind) {
  std::ofstream(folder / "notes.so") << "notes";
  std::ofstream(folder / "mine.h") << "int mine;";
  for (const char* name : {"notes.so", "mine.so", "missing/model.so", "model.h", "."})
    EXPECT_THROW(compile(name, product, cpu.target), InputError) << name;
  EXPECT_EQ(read_file(folder / "mine.h"), "int mine;");
  EXPECT_THROW(open_library(folder / "notes.so"), InputError);

  const std::string path = compile("short.so", product, cpu.target);
  std::filesystem::resize_file(path, 5000);
  EXPECT_THAT([&] { open_library(path); }, ThrowsMessage<InputError>(HasSubstr("cut short")));
}

}  // namespace
}  // namespace opsmith
