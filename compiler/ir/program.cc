#include "compiler/ir/program.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"

namespace opsmith {
namespace {

constexpr int64_t kLocalAlignment = 128;

struct Collector {
  BufferUses uses;
  std::set<Dimension> dimensions;

  void add(int buffer) {
    if (buffer >= 0 && std::ranges::count(uses.in_order, buffer) == 0)
      uses.in_order.push_back(buffer);
  }
  void add(const Expr& expr) {
    if (!expr) return;
    visit(expr, [&](const Expr& node) { add(node->buffer); });
    add_dimensions(expr, dimensions);
  }
  void add(const Address& address) {
    add(address.buffer);
    uses.written.insert(address.buffer);
    for (const Index& index : address.indices) add_dimensions(index, dimensions);
  }
  void add(const Block& block) {
    for (const Stmt& stmt : block) std::visit([this](const auto& node) { add(node); }, stmt.node);
  }
  void add(const For& loop) {
    if (loop.limit) add_dimensions(*loop.limit, dimensions);
    add(loop.body);
  }
  void add(const Let& let) {
    add_dimensions(let.value, dimensions);
    add(let.data);
    add(let.body);
  }
  void add(const If& branch) {
    add_dimensions(branch.bounds, dimensions);
    add(branch.condition);
    add(branch.body);
    add(branch.otherwise);
  }
  void add(const Store& store) {
    add(store.value);
    add(store.to);
  }
  void add(const Call& call) {
    add_dimensions(call.bounds, dimensions);
    for (const Address& address : call.addresses) add(address);
  }
};

}  // namespace

BufferUses buffers_of(const Block& block) {
  Collector collector;
  collector.add(block);
  return std::move(collector.uses);
}

int Routine::add_variable(std::string name) {
  variables.push_back(std::move(name));
  return static_cast<int>(variables.size()) - 1;
}

void finish_routine(Routine& routine, const std::vector<Buffer>& buffers) {
  Collector collector;
  collector.add(routine.body);
  std::vector<int> touched = collector.uses.in_order;
  std::ranges::sort(touched);
  routine.parameters.clear();
  routine.local_offsets.clear();
  std::map<int, int64_t> phase_bytes = {{0, 0}};
  for (int id : touched) {
    const Buffer& buffer = buffers[id];
    for (const Size& extent : buffer.type.shape) add_dimensions(extent, collector.dimensions);
    if (buffer.role == Role::local) {
      routine.local_offsets[id] = phase_bytes[buffer.phase];
      phase_bytes[buffer.phase] += round_up(buffer.type.bytes().most(), kLocalAlignment);
    } else if (buffer.role != Role::registers && buffer.role != Role::table) {
      routine.parameters.push_back(id);
    }
  }
  routine.dimensions.assign(collector.dimensions.begin(), collector.dimensions.end());
  routine.local_bytes = 0;
  for (auto& [id, offset] : routine.local_offsets) {
    if (buffers[id].phase != 0) offset += phase_bytes[0];
    routine.local_bytes = std::max(
        routine.local_bytes, offset + round_up(buffers[id].type.bytes().most(), kLocalAlignment));
  }
}

}  // namespace opsmith
