#include "compiler/execute/peak.h"

#include "compiler/execute/inputs.h"
#include "compiler/execute/timing.h"

namespace opsmith {
namespace {

// Each item runs `chains` independent vectors of `lanes` through `steps` multiply-adds. On a GPU
// the lanes are a block's threads.
struct Load {
  int64_t items;
  int64_t chains;
  int64_t lanes;
  int64_t steps;
};

Program chains_of_multiply_adds(const Load& load, bool on_cpu) {
  Definition definition;
  const Shape all = {load.items, load.chains, load.lanes};
  const int start = definition.add_buffer({"start", {DType::f32, all}, Role::input});
  const int end = definition.add_buffer({"end", {DType::f32, all}, Role::output});
  const int held = definition.add_buffer(
      {"held", {DType::f32, {load.chains, on_cpu ? load.lanes : 1}}, Role::registers});

  Routine routine{.items = load.items, .block_threads = on_cpu ? 1 : static_cast<int>(load.lanes)};
  const int step = routine.add_variable("step");
  const int chain = routine.add_variable("chain");
  const int lane = on_cpu ? routine.add_variable("lane") : Routine::kThread;
  const std::vector<Index> in_memory = {Index::variable(Routine::kItem, load.items),
                                        Index::variable(chain, load.chains),
                                        Index::variable(lane, load.lanes)};
  const std::vector<Index> in_registers = {in_memory[1], on_cpu ? in_memory[2] : Index(0)};
  const auto everywhere = [&](const Address& to, const Expr& value) {
    Stmt body{Store{to, value}};
    if (on_cpu) body = {For{lane, load.lanes, For::Kind::vector, {body}}};
    return Stmt{For{chain, load.chains, For::Kind::unroll, {body}}};
  };
  // Values settle at 1, far from any that are slow to compute with.
  const Expr value = definition.read(held, in_registers);
  const Expr next = value * constant(DType::f32, 0.75) + constant(DType::f32, 0.25);
  routine.body = {everywhere({held, in_registers}, definition.read(start, in_memory)),
                  {For{step, load.steps / 16, For::Kind::serial,
                       Block(16, everywhere({held, in_registers}, next))}},
                  everywhere({end, in_memory}, value)};
  finish_routine(routine, definition.buffers);
  return {definition.buffers, {routine}};
}

}  // namespace

double measure_peak_gflops(const Target& target, const Device& device) {
  const bool on_cpu = target.backend == Backend::cpu;
  const Load load = on_cpu ? Load{target.threads * int64_t{8}, target.vector_registers - 4,
                                  target.vector_bytes / 4, 8192}
                           : Load{device.target.multiprocessors * int64_t{32}, 8, 256, 4096};
  const auto code = compile_program(chains_of_multiply_adds(load, on_cpu), 0, target, device);
  const std::vector<Buffer>& declared = code->program.buffers;
  const Runner runner(device, target);
  const TaskBuffers buffers(runner, declared, {random_tensor(declared[0].type, 0, 1, 0)});
  const auto task = std::make_shared<LoadedTask>(runner, code, buffers.addresses());
  const double microseconds = time_tasks(runner, {task}, buffers.addresses(), {})[0];
  return 2e-3 * load.items * load.chains * load.lanes * load.steps / microseconds;
}

}  // namespace opsmith
