#include "compiler/lower/long_sum.h"

#include <cmath>

#include "compiler/base/arithmetic.h"
#include "compiler/ir/operands.h"

namespace opsmith {
namespace {

// The terms in a run, once a sum is cut. Banking costs a register tile more than it does a row.
constexpr int64_t kRun = 256;
constexpr int64_t kRunOfProducts = 512;

Expr load(const Address& address) { return read(DType::f32, address.buffer, address.indices); }

For in_runs(For loop, int64_t steps, const Block& banking, Routine& routine) {
  if (steps == 1) {
    loop.body.insert(loop.body.end(), banking.begin(), banking.end());
    return loop;
  }
  const std::string name = routine.variables[loop.variable];
  For runs{routine.add_variable(name + ".run"), ceil_div(loop.extent, steps)};
  For run{routine.add_variable(name + ".step"), steps};
  const Index first = Index::variable(runs.variable, runs.extent) * steps;
  const Index value = first + Index::variable(run.variable, steps);
  run.body = {{Let{loop.variable, value, std::move(loop.body)}}};
  const bool overshoots = loop.extent % steps != 0;
  if (loop.limit || overshoots) run.limit = loop.limit.value_or(loop.extent) - first;
  if (loop.limit && overshoots) run.body = {{If{{{value, loop.extent}}, std::move(run.body)}}};
  if (loop.limit && loop.limit->varies()) runs.limit = (*loop.limit + (steps - 1)) / steps;
  runs.body = banking;
  runs.body.insert(runs.body.begin(), {std::move(run)});
  return runs;
}

}  // namespace

std::optional<Runs> runs_of(const Kernel& kernel, const std::vector<Loop>& loops, int64_t terms) {
  if (kernel.reducer != Reducer::sum || !is_float(kernel.body->type)) return std::nullopt;
  const bool products = !operands_of(kernel).empty();
  const int64_t longest = products ? kLongestRunOfProducts : kLongestRun;
  const int64_t wanted = products ? kRunOfProducts : kRun;
  double all = terms;
  for (const Loop& loop : loops) all *= loop.extent;
  if (all <= longest) return std::nullopt;
  for (size_t at = loops.size(); at-- > 0; terms *= loops[at].extent) {
    // Banking in an unrolled loop repeats its code.
    const bool serial = loops[at].kind == LoopKind::serial;
    if (loops[at].extent == 1 || terms * loops[at].extent <= (serial ? wanted : longest)) continue;
    const int64_t most = serial ? std::max<int64_t>(1, wanted / terms) : 1;
    return Runs{at, ceil_div(loops[at].extent, ceil_div(loops[at].extent, most))};
  }
  return std::nullopt;
}

Expr lost_in_sum(const Expr& total, const Expr& part) {
  const Expr sum = total + part;
  return select(binary(Op::less, unary(Op::abs, sum), constant(DType::f32, HUGE_VAL)),
                (total - sum) + part, constant(DType::f32, 0));
}

Block bank(const Address& total, const Address& sum, const Address& spare) {
  return {{Store{spare, lost_in_sum(load(total), load(sum))}},
          {Store{total, load(sum), Reducer::sum}},
          {Store{sum, load(spare)}}};
}

void bank_every(Block& block, int variable, int64_t steps, const Block& banking, Routine& routine) {
  for (Stmt& stmt : block) {
    if (auto* loop = std::get_if<For>(&stmt.node)) {
      if (loop->variable == variable) {
        *loop = in_runs(std::move(*loop), steps, banking, routine);
      } else {
        bank_every(loop->body, variable, steps, banking, routine);
      }
    } else if (auto* branch = std::get_if<If>(&stmt.node)) {
      bank_every(branch->body, variable, steps, banking, routine);
      bank_every(branch->otherwise, variable, steps, banking, routine);
    }
  }
}

}  // namespace opsmith
