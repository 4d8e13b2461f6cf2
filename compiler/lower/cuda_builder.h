#pragma once

#include "compiler/ir/program.h"
#include "compiler/ir/schedule.h"

// What the CUDA lowerings build their loop nests with.
namespace opsmith::cuda {

// A variable of the routine.
struct Counter {
  int id = 0;
  // Only that of blocks or of a serial loop can vary.
  Size extent = 1;

  Index value() const { return Index::variable(id, extent); }
};

// A schedule's loop, and its variable.
struct Level {
  Loop loop;
  Counter counter;
};
using Levels = std::vector<Level>;

// Adds variables to a routine, and buffers to its program.
class Builder {
 public:
  Builder(Program& program, Routine& routine)
      : program_(program), routine_(routine), threads_(routine.block_threads) {}

  // Goes on to the routine's next kernel, which its first `threads` threads run.
  void start_kernel(int64_t threads);
  // For the part of the kernel that other threads run, which `thread` numbers.
  Builder with_threads(const Counter& thread) const;

  Program& program() const { return program_; }
  Routine& routine() const { return routine_; }
  Index item() const { return Index::variable(Routine::kItem, routine_.items); }
  Index thread() const { return Index::variable(thread_, threads_); }
  int64_t threads() const { return threads_; }

  Counter counter(std::string name, Size extent);
  Levels levels(const Kernel& kernel, const std::vector<Loop>& loops, const std::string& suffix);
  // Local buffers of phases 1 and 2 are the kernel's own.
  int buffer(std::string name, Role role, TensorType type, int phase = 0);
  Expr read(const Address& address) const;

  // For the kernel's threads.
  Block barrier() const;
  // Reduces the registers that `tile` indexes among `count` lanes that are `stride` apart. Each
  // gets the result.
  Block shuffle(Levels tile, const Address& registers, Reducer reducer, int64_t count,
                int64_t stride = 1);

 private:
  Program& program_;
  Routine& routine_;
  int thread_ = Routine::kThread;
  int64_t threads_;
  int earlier_phases_ = 0;
};

// Registers that hold sums, and the loops that index them.
struct Totals {
  Levels tile;
  Address sums;
};

// Cuts sums into runs if they are long. `chain` and `terms` are as for `runs_of`.
class LongSums {
 public:
  LongSums(Builder& builder, const Kernel& kernel, const Levels& chain, int64_t terms);

  // Returns the registers whose sum it is meanwhile.
  std::vector<Totals> add(const Totals& totals);
  // `loops` add to the sums, and `wait` completes the additions.
  Block around(Block loops, Block wait = {}) const;

 private:
  Builder& builder_;
  // The variable of the loop that is cut, and its steps in a run; 0 if there are no runs.
  int variable_ = 0;
  int64_t steps_ = 0;
  Block before_;
  Block banking_;
  Block after_;
};

void append(Block& block, Block more);
// These four add no statement where none is needed.
Block repeat(const Counter& counter, For::Kind kind, Block body);
Block let(const Counter& counter, const Index& value, Block body);
Block only_if(std::vector<Bound> bounds, Block body);
// Gives the levels the digits of `number`; the last varies fastest.
Block let_digits(const Levels& levels, const Index& number, Block body);
// Each level as the kind of loop that the schedule gives it.
Block nest(const Levels& levels, Block body);
Block assign(Address to, Expr value, Reducer reducer = Reducer::none);
Block call(const char* name, std::vector<Address> addresses = {},
           std::vector<int64_t> immediates = {}, std::vector<Bound> bounds = {});

Levels concat(Levels first, const Levels& second);
Levels filter(Levels levels, const std::function<bool(const Loop&)>& keep);
Shape extents_of(const Levels& levels);
std::vector<Index> values_of(const Levels& levels);
// Every combination of the levels' values, and what one of them makes of a point or an address.
std::vector<Substitution> iterations(const Levels& levels);
Substitution at_iteration(Substitution point, const Substitution& iteration);
Address at_iteration(Address address, const Substitution& iteration);
// What the levels add to one axis.
Index offset_along(const Levels& levels, int axis);
// The value that the levels give each of the kernel's axes.
Substitution point_of(const Kernel& kernel, const Levels& levels);
// The conditions for `point` to lie inside the axes that `matters` picks.
std::vector<Bound> inside_axes(const Kernel& kernel, const Substitution& point,
                               const std::function<bool(int)>& matters);
// `operand` at `point`, and zero where an axis that it uses overshoots.
Expr operand_at(const Kernel& kernel, const Expr& operand, const Substitution& point);

// The same conditions, without `lane` wherever all its values agree.
std::vector<Bound> across_lanes(std::vector<Bound> bounds, const Counter& lane);
Expr across_lanes(const Expr& expr, const Counter& lane);

}  // namespace opsmith::cuda
