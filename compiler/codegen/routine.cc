#include "compiler/codegen/routine.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <numeric>
#include <stdexcept>
#include <unordered_map>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/cpu_dot.h"
#include "compiler/codegen/cpu_lookup.h"
#include "compiler/codegen/memory.h"
#include "compiler/ir/value_range.h"

namespace opsmith {
namespace {

using llvm::BasicBlock;
using llvm::ConstantInt;
using llvm::Value;

// Leaves room for tiles that overshoot a buffer.
constexpr int64_t kMostElementsFor32Bits = int64_t{1} << 30;

// One that holds any index as it is.
bool is_wide_integer(DType type) { return type == DType::i32 || type == DType::i64; }

bool fits_32_bits(const std::vector<Buffer>& buffers) {
  return std::all_of(buffers.begin(), buffers.end(), [](const Buffer& buffer) {
    return buffer.type.elements().most() < kMostElementsFor32Bits;
  });
}

bool is_vector(Value* value) { return value->getType()->isVectorTy(); }

class RoutineGenerator {
 public:
  RoutineGenerator(llvm::Module& module, Dialect& dialect, const Target& target,
                   const std::vector<Buffer>& buffers)
      : module_(module),
        dialect_(dialect),
        target_(target),
        buffers_(buffers),
        builder_(module.getContext()),
        indices_(builder_, builder_.getIntNTy(
                               target.backend == Backend::cuda && fits_32_bits(buffers) ? 32 : 64)),
        memory_(builder_, indices_, buffers, target.backend) {
    llvm::FastMathFlags flags;
    flags.setAllowContract();
    builder_.setFastMathFlags(flags);
  }

  void generate(const Routine& routine, const std::string& symbol) {
    const Entry entry = dialect_.open(module_, builder_, symbol, routine, buffers_);
    for (size_t i = 0; i < routine.parameters.size(); ++i)
      memory_.place(routine.parameters[i], entry.parameters[i]);
    for (size_t i = routine.parameters.size(); const Dimension& dimension : routine.dimensions)
      indices_.bind(dimension, builder_.CreateBitOrPointerCast(entry.parameters.at(i++),
                                                               builder_.getInt64Ty()));
    for (const auto& [buffer, offset] : routine.local_offsets) {
      memory_.place(buffer, builder_.CreateConstGEP1_64(builder_.getInt8Ty(), entry.local, offset));
    }
    if (routine.at_load) memory_.prefer_compact_code();
    if (entry.thread != nullptr) indices_.bind(Routine::kThread, entry.thread);
    if (entry.end_item != nullptr) {
      emit_loop(Routine::kItem, entry.item, entry.end_item, routine.body);
    } else {
      indices_.bind(Routine::kItem, entry.item);
      emit(routine.body);
    }
    builder_.CreateRetVoid();
  }

 private:
  using Computed = std::unordered_map<const ExprNode*, Value*>;

  BasicBlock* new_block() {
    return BasicBlock::Create(builder_.getContext(), "", builder_.GetInsertBlock()->getParent());
  }

  void enter(BasicBlock* block) {
    block->moveAfter(builder_.GetInsertBlock());
    builder_.SetInsertPoint(block);
    indices_.forget();
    memory_.forget();
    open_halves_.clear();
  }

  Index position_of(int buffer, const std::vector<Index>& indices) const {
    std::vector<Index> resolved;
    for (const Index& index : indices) resolved.push_back(indices_.resolve(index));
    return flatten(resolved, buffers_[buffer].type.shape);
  }

  void emit(const Block& block) {
    for (const Stmt& stmt : block) std::visit([this](const auto& node) { emit(node); }, stmt.node);
  }

  void emit_loop(int variable, Value* begin, Value* end, const Block& body) {
    BasicBlock* before = builder_.GetInsertBlock();
    BasicBlock* head = new_block();
    BasicBlock* after = new_block();
    builder_.CreateCondBr(builder_.CreateICmpSLT(begin, end), head, after);
    enter(head);
    llvm::PHINode* counter = builder_.CreatePHI(begin->getType(), 2);
    indices_.bind(variable, counter);
    emit(body);
    Value* next = builder_.CreateNSWAdd(counter, ConstantInt::get(begin->getType(), 1));
    counter->addIncoming(begin, before);
    counter->addIncoming(next, builder_.GetInsertBlock());
    builder_.CreateCondBr(builder_.CreateICmpNE(next, end), head, after);
    enter(after);
  }

  void emit(const For& loop) {
    if (loop.kind == For::Kind::serial && (loop.extent > 1 || loop.limit)) {
      Value* end = ConstantInt::get(indices_.type(), loop.extent);
      if (loop.limit) {
        end = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, end,
                                             indices_.value(indices_.resolve(*loop.limit)));
      }
      emit_loop(loop.variable, ConstantInt::get(indices_.type(), 0), end, loop.body);
    } else if (loop.kind == For::Kind::vector && loop.extent > 1) {
      indices_.set_lanes(loop.variable, static_cast<int>(loop.extent));
      emit(loop.body);
      indices_.set_lanes(-1, 1);
    } else {
      for (int64_t step = 0; step < loop.extent; ++step) {
        indices_.fix(loop.variable, step);
        emit(loop.body);
      }
    }
  }

  void emit(const If& branch) {
    const std::optional<std::vector<Bound>> open = indices_.resolve(branch.bounds);
    if (!open) return emit(branch.otherwise);
    const size_t outer = active_.size();
    std::vector<Bound> uniform;
    for (const Bound& bound : *open)
      (indices_.varies(bound.index) ? active_ : uniform).push_back(bound);
    if (uniform.empty() && !branch.condition) {
      emit(branch.body);
    } else {
      Value* holds = indices_.all_hold(uniform);
      if (Computed computed; branch.condition)
        holds = builder_.CreateAnd(evaluate(branch.condition, computed), holds);
      BasicBlock* taken = new_block();
      BasicBlock* after = new_block();
      BasicBlock* other = branch.otherwise.empty() ? after : new_block();
      builder_.CreateCondBr(holds, taken, other);
      for (const auto& [block, body] :
           {std::pair{taken, &branch.body}, {other, &branch.otherwise}}) {
        if (block == after) continue;
        enter(block);
        indices_.assume(block == taken ? uniform : std::vector<Bound>());
        emit(*body);
        indices_.end_assumption();
        builder_.CreateBr(after);
      }
      enter(after);
    }
    active_.resize(outer);
  }

  void emit(const Let& let) {
    const Index value = indices_.resolve(let.value);
    if (Computed computed; let.data) {
      indices_.bind(let.variable,
                    builder_.CreateSExt(evaluate(let.data, computed), indices_.type()));
      memory_.forget();
    } else if (value.is_constant()) {
      indices_.fix(let.variable, value.constant());
    } else {
      indices_.bind(let.variable, indices_.value(value));
      memory_.forget();
    }
    emit(let.body);
  }

  void emit(const Store& store) {
    const int buffer = store.to.buffer;
    const Index position = position_of(buffer, store.to.indices);
    if (store.instruction != nullptr) return emit_dot_update(store, position);
    open_halves_.clear();
    Computed computed;
    Value* value = evaluate(store.value, computed);
    if (store.reducer != Reducer::none) {
      const DType type = store.value->type;
      if (indices_.lanes() > 1 && !indices_.varies(position))
        value = reduce_lanes(store.reducer, type, value);
      value =
          apply(combiner_of(store.reducer), type, {memory_.load(buffer, position, active_), value});
    }
    memory_.store(buffer, position, value, active_);
  }

  // The lanes are the factors' elements, and a run of neighbours has the position of one sum.
  void emit_dot_update(const Store& store, const Index& position) {
    Computed computed;
    std::vector<Factor> factors;
    for (const Expr& widened : store.value->args) {
      const Expr& narrow = widened->args.at(0);
      factors.push_back({indices_.spread(evaluate(narrow, computed)), narrow->type,
                         is_float(narrow->type) ? 0 : value_range(narrow).max});
    }
    const int lane = indices_.lane_variable();
    const int lanes = indices_.lanes();
    const Instruction& instruction = *store.instruction;
    const int depth = static_cast<int>(instruction.right.size() / instruction.sums.size());
    const Index sums = position.substitute({{lane, Index::variable(lane, lanes / depth) * depth}});
    indices_.set_lanes(lane, lanes / depth);
    Value* before = memory_.load(store.to.buffer, sums, {});
    memory_.store(
        store.to.buffer, sums,
        emit_dot(builder_, instruction, before, factors[0], factors[1], open_halves_[sums]), {});
    indices_.set_lanes(lane, lanes);
  }

  void emit(const Call& call) {
    const std::optional<std::vector<Bound>> open = indices_.resolve(call.bounds);
    CallSite site{.call = call, .condition = open ? indices_.all_hold(*open) : builder_.getFalse()};
    for (const Address& address : call.addresses) {
      site.pointers.push_back(
          memory_.pointer(address.buffer, position_of(address.buffer, address.indices)));
      site.bases.push_back(memory_.base(address.buffer));
      site.types.push_back(buffers_[address.buffer].type.dtype);
    }
    dialect_.emit(builder_, site);
    memory_.forget();
  }

  // Gives every value as many lanes as any of them has.
  void match_lanes(std::vector<Value*>& values) const {
    if (std::none_of(values.begin(), values.end(), is_vector)) return;
    for (Value*& value : values) value = indices_.spread(value);
  }

  Value* apply(Op op, DType type, std::vector<Value*> operands) {
    match_lanes(operands);
    return emit_arithmetic(builder_, target_, op, type, operands);
  }

  Value* choose(Value* condition, Value* if_true, Value* if_false) {
    std::vector<Value*> values = {if_true, if_false, condition};
    match_lanes(values);
    return builder_.CreateSelect(condition, values[0], values[1]);
  }

  Value* reduce_lanes(Reducer reducer, DType type, Value* value) {
    Value* identity = emit_constant(builder_, *identity_of(reducer, type));
    value = choose(indices_.all_hold(active_), indices_.spread(value), identity);
    for (int lanes = indices_.lanes(); lanes > 1; lanes = (lanes + 1) / 2) {
      Value* padding = builder_.CreateVectorSplat(lanes, identity);
      std::vector<int> picks((lanes + 1) / 2);
      std::iota(picks.begin(), picks.end(), 0);
      Value* low = builder_.CreateShuffleVector(value, picks);
      std::iota(picks.begin(), picks.end(), picks.size());
      value = apply(combiner_of(reducer), type,
                    {low, builder_.CreateShuffleVector(value, padding, picks)});
    }
    return builder_.CreateExtractElement(value, uint64_t{0});
  }

  Value* evaluate(const Expr& expr, Computed& computed) {
    if (const auto found = computed.find(expr.get()); found != computed.end()) return found->second;
    Value* value = compute(*expr, computed);
    return computed[expr.get()] = value;
  }

  Value* compute(const ExprNode& node, Computed& computed) {
    switch (node.op) {
      case Op::constant:
        return emit_constant(builder_, node);
      case Op::index: {
        Value* value = indices_.value(indices_.resolve(node.indices[0]));
        return emit_cast(builder_, value,
                         value->getType()->isIntOrIntVectorTy(32) ? DType::i32 : DType::i64,
                         node.type);
      }
      case Op::read:
        if (const std::optional<double> entry = table_entry(node)) {
          return emit_constant(builder_, *constant(node.type, *entry));
        }
        return memory_.load(node.buffer, position_of(node.buffer, node.indices), active_);
      case Op::guard:
        return compute_guard(node, computed);
      case Op::mul:
        // A table's zero drops its term: adding -0 changes nothing.
        if (table_entry(*node.args[0]) == 0.0)
          return emit_constant(builder_, *constant(node.type, -0.0));
        break;
      default:
        break;
    }
    std::vector<Value*> args;
    for (const Expr& arg : node.args) args.push_back(evaluate(arg, computed));
    if (node.op == Op::gather) return compute_gather(node, args);
    if (node.op == Op::select) return choose(args[0], args[1], args[2]);
    const DType operand_type = node.args.at(0)->type;
    if (node.op == Op::cast) return emit_cast(builder_, args[0], operand_type, node.type);
    return apply(node.op, operand_type, args);
  }

  std::optional<double> table_entry(const ExprNode& node) const {
    if (node.op != Op::read || buffers_[node.buffer].role != Role::table) return std::nullopt;
    const Index position = position_of(node.buffer, node.indices);
    if (!position.is_constant())
      throw std::logic_error("a table is read at an index that is not unrolled");
    return buffers_[node.buffer].values.at(position.constant());
  }

  Value* compute_guard(const ExprNode& node, Computed& computed) {
    const std::optional<std::vector<Bound>> open = indices_.resolve(node.bounds);
    if (!open) return evaluate(node.args[1], computed);
    if (open->empty()) return evaluate(node.args[0], computed);
    active_.insert(active_.end(), open->begin(), open->end());
    // What is computed under these bounds means nothing outside them.
    Computed inside = computed;
    Value* value = evaluate(node.args[0], inside);
    active_.resize(active_.size() - open->size());
    return choose(indices_.all_hold(*open), value, evaluate(node.args[1], computed));
  }

  bool is_always_below(const ExprNode& index, const Size& extent) const {
    return index.op == Op::index && is_wide_integer(index.type) &&
           Bound{indices_.resolve(index.indices[0]), extent}.always();
  }

  // Whether the lanes of a gather follow one another along its last axis, as in an embedding.
  bool takes_a_row(const ExprNode& gather, const std::vector<Value*>& args) const {
    const ExprNode& last = *gather.args.back();
    if (target_.backend != Backend::cpu || is_4_bit(buffers_[gather.buffer].type.dtype) ||
        args.size() < 2 || last.op != Op::index || !is_wide_integer(last.type) ||
        !is_vector(args.back()) || std::any_of(args.begin() + 1, args.end() - 1, is_vector))
      return false;
    return indices_.resolve(last.indices[0]).stride(indices_.lane_variable()) == 1;
  }

  Value* compute_gather(const ExprNode& node, const std::vector<Value*>& args) {
    const TensorType& source = buffers_[node.buffer].type;
    const DType narrow =
        source.elements().most() < kMostElementsFor32Bits ? DType::i32 : DType::i64;
    const auto number = [&](DType type, const Size& value) {
      Computed computed;
      return evaluate(index_value(type, value), computed);
    };
    Value* position = number(narrow, 0);
    Value* inside = builder_.getTrue();
    for (size_t dim = 0; dim < source.shape.size(); ++dim) {
      const DType given = node.args[dim + 1]->type;
      const DType compared = given == DType::i64 ? given : narrow;
      Value* index = emit_cast(builder_, args[dim + 1], given, compared);
      Value* extent = number(compared, source.shape[dim]);
      Value* holds =
          builder_.CreateICmpULT(index, is_vector(index) ? indices_.spread(extent) : extent);
      if (!is_always_below(*node.args[dim + 1], source.shape[dim]))
        inside = apply(Op::logical_and, DType::boolean, {inside, holds});
      position = apply(Op::mul, narrow, {position, number(narrow, source.shape[dim])});
      position = apply(Op::add, narrow, {position, emit_cast(builder_, index, compared, narrow)});
    }
    Value* found =
        takes_a_row(node, args)
            ? memory_.gather_run(node.buffer, builder_.CreateExtractElement(position, uint64_t{0}),
                                 inside)
            : emit_lookup(builder_, target_, source, memory_.base(node.buffer), position);
    return choose(inside, found ? found : memory_.gather(node.buffer, position, inside), args[0]);
  }

  llvm::Module& module_;
  Dialect& dialect_;
  const Target& target_;
  const std::vector<Buffer>& buffers_;
  llvm::IRBuilder<> builder_;
  Indices indices_;
  Memory memory_;
  // The bounds that no branch has established, which loads and stores must respect.
  std::vector<Bound> active_;
  // By position, for a run of updates by an instruction with nothing between them.
  std::map<Index, OpenHalves> open_halves_;
};

}  // namespace

void generate_routine(llvm::Module& module, Dialect& dialect, const Target& target,
                      const std::vector<Buffer>& buffers, const Routine& routine,
                      const std::string& symbol) {
  RoutineGenerator(module, dialect, target, buffers).generate(routine, symbol);
}

}  // namespace opsmith
