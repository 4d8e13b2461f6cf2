#pragma once

#include <set>
#include <variant>

#include "compiler/ir/definition.h"

// The loop nests that lowering builds and code generation translates.
namespace opsmith {

struct Instruction;
struct Stmt;
using Block = std::vector<Stmt>;

struct For {
  // A vector loop runs its iterations at once, as the lanes of one vector, and holds no other
  // vector loop, no Let and no Call.
  enum class Kind { serial, unroll, vector };
  int variable = 0;
  int64_t extent = 1;
  Kind kind = Kind::serial;
  Block body;
  // A serial loop also stops when its variable reaches this.
  std::optional<Index> limit;
};

// Inside a vector loop, bounds that vary by lane mask `body`, and `otherwise` must be empty.
struct If {
  std::vector<Bound> bounds;
  Block body;
  Block otherwise;
  // If given, a bool that must hold too. It may read data, but not vary by lane.
  Expr condition;
};

// Computes `value` once, as a variable. The body may give that variable a smaller extent than the
// value's range, where an enclosing If has established it.
struct Let {
  int variable = 0;
  Index value;
  Block body;
  // If given, an i32 that takes the place of `value`. It may read data.
  Expr data;
};

struct Address {
  int buffer = 0;
  std::vector<Index> indices;
};

// With a reducer, combines the value with what is there; lanes that share an address are reduced.
struct Store {
  Address to;
  Expr value;
  Reducer reducer = Reducer::none;
  // On a CPU, what adds the value: a product of two widened factors, whose lanes are in its
  // layouts.
  const Instruction* instruction = nullptr;
};

// An operation of one target: a prefetch, a barrier, an asynchronous copy, a matrix instruction.
// The target's dialect defines the names and what their arguments mean.
struct Call {
  std::string name;
  std::vector<Address> addresses;
  std::vector<int64_t> immediates;
  // Conditions that the operation handles itself, such as a copy that fills with zeros.
  std::vector<Bound> bounds;
};

struct Stmt {
  std::variant<For, If, Let, Store, Call> node;
};

// One generated function. Its work items are independent, and routines run one after another.
//   CPU:   void f(void* const* parameters, int64_t first_item, int64_t end_item, void* local)
//   CUDA:  a kernel with one pointer for each parameter, launched as a one-dimensional grid of
//          `items` blocks of `block_threads`, with `local_bytes` of dynamic shared memory.
// `local` is aligned to 64 bytes and belongs to the calling thread. CPU parameters need only their
// element's alignment; CUDA's need 16 bytes. After the buffers' pointers, and in the same form,
// comes the value of each of `dimensions`.
struct Routine {
  static constexpr int kItem = 0;    // the variable of the work item
  static constexpr int kThread = 1;  // the variable of the thread in a CUDA block
  // Runs once, when constants are known, instead of at each call.
  bool at_load = false;
  Size items = 1;
  int block_threads = 1;
  // CUDA: it has instructions of its own generation that later ones lack (sm_90a's).
  bool exact_generation = false;
  Block body;
  // Names by id, for printing.
  std::vector<std::string> variables = {"item", "thread"};

  // Set by `finish_routine`: the buffers in global memory that the body touches, the dimensions
  // that it depends on, and where each Role::local buffer starts.
  std::vector<int> parameters;
  std::vector<Dimension> dimensions;
  std::map<int, int64_t> local_offsets;
  int64_t local_bytes = 0;

  int add_variable(std::string name);
};

// A lowered task. `buffers` starts with the definition's, under the same ids. The caller provides
// those of roles input, constant, output, temporary and prepared. A temporary holds nothing from
// one call to the next, and a constant that no call-time routine has as a parameter can go after
// load.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Routine> routines;
};

struct BufferUses {
  // Each buffer once, in order of first use.
  std::vector<int> in_order;
  // Those that are stored to, or given to a Call.
  std::set<int> written;
};

BufferUses buffers_of(const Block& block);

// Fills in the routine's parameters and lays out its local buffers, each aligned to 128 bytes.
void finish_routine(Routine& routine, const std::vector<Buffer>& buffers);
std::string to_string(const Program& program);

}  // namespace opsmith
