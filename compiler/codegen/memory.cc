#include "compiler/codegen/memory.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>

#include <bit>
#include <numeric>
#include <set>

#include "compiler/codegen/arithmetic.h"

namespace opsmith {
namespace {

using llvm::Align;
using llvm::Value;

constexpr int64_t kCudaAlignment = 16;
constexpr int64_t kLocalAlignment = 64;
constexpr int64_t kLineBytes = 64;

// Whether the offsets count up from 0, and start again every `period` lanes.
bool repeats(const std::vector<int64_t>& offsets, size_t period) {
  for (size_t lane = 0; lane < offsets.size(); ++lane) {
    if (offsets[lane] != lane % period) return false;
  }
  return offsets.size() % period == 0;
}

bool is_consecutive(const std::vector<int64_t>& offsets) {
  return repeats(offsets, offsets.size());
}

// Whether the lanes take turns among `ways` runs of neighbouring elements.
bool interleaves(const std::vector<int64_t>& offsets, size_t ways) {
  for (size_t lane = ways; lane < offsets.size(); ++lane) {
    if (offsets[lane] != offsets[lane - ways] + 1) return false;
  }
  return offsets.size() % ways == 0 && offsets.size() >= 4 * ways && offsets[1] != 0;
}

// Whether each `length` lanes are neighbouring elements.
bool has_runs(const std::vector<int64_t>& offsets, size_t length) {
  for (size_t lane = 0; lane < offsets.size(); ++lane) {
    if (offsets[lane] != offsets[lane - lane % length] + std::int64_t(lane % length)) return false;
  }
  return offsets.size() % length == 0;
}

bool is_true(Value* condition) {
  const auto* known = llvm::dyn_cast<llvm::Constant>(condition);
  return known != nullptr && known->isAllOnesValue();
}

bool is_mask(Value* condition) { return condition->getType()->isVectorTy(); }

// Whether a lane is enabled, for a condition that is a scalar or a constant mask.
bool lane_enabled(Value* condition, unsigned lane) {
  return !is_mask(condition) ||
         llvm::cast<llvm::Constant>(condition)->getAggregateElement(lane)->isOneValue();
}

}  // namespace

llvm::Type* Memory::element_type(int buffer) const {
  const DType type = buffers_[buffer].type.dtype;
  return type == DType::boolean ? builder_.getInt8Ty() : value_type(builder_, type);
}

Value* Memory::to_value(int buffer, Value* stored) const {
  return buffers_[buffer].type.dtype == DType::boolean ? builder_.CreateIsNotNull(stored) : stored;
}

uint64_t Memory::alignment(int buffer, const Index& position) const {
  const int64_t size = byte_size(buffers_[buffer].type.dtype);
  const Role role = buffers_[buffer].role;
  const int64_t of_base = backend_ == Backend::cuda                        ? kCudaAlignment
                          : role == Role::local || role == Role::registers ? kLocalAlignment
                                                                           : size;
  return std::gcd(of_base, position.common_factor() * size);
}

Value* Memory::base(int buffer) {
  Value*& base = bases_[buffer];
  if (base == nullptr) {
    llvm::BasicBlock& entry = builder_.GetInsertBlock()->getParent()->getEntryBlock();
    llvm::AllocaInst* array =
        llvm::IRBuilder<>(&entry, entry.begin())
            .CreateAlloca(llvm::ArrayType::get(element_type(buffer),
                                               buffers_[buffer].type.elements().most()));
    array->setAlignment(Align(kLocalAlignment));
    base = array;
  }
  return base;
}

// The constant is added last, so that unrolled accesses share one register and differ by
// displacement.
Value* Memory::pointer(int buffer, const Index& position) {
  Value* pointer = base(buffer);
  const int64_t displacement = position.constant().offset();
  if (!position.is_constant()) {
    pointer =
        builder_.CreateGEP(element_type(buffer), pointer, indices_.value(position - displacement));
  }
  return builder_.CreateConstGEP1_64(element_type(buffer), pointer, displacement);
}

Value* Memory::load_pointer_if(int buffer, Value* pointer, llvm::Type* type, uint64_t align,
                               Value* enabled) {
  if (is_true(enabled)) return builder_.CreateAlignedLoad(type, pointer, Align(align));
  const auto bytes = static_cast<int64_t>(type->getPrimitiveSizeInBits().getFixedValue() / 8);
  if (backend_ == Backend::cpu && bytes <= buffers_[buffer].type.bytes().least()) {
    // Reading the buffer's start instead is cheaper than a branch.
    return builder_.CreateAlignedLoad(type, builder_.CreateSelect(enabled, pointer, base(buffer)),
                                      Align(align));
  }
  llvm::BasicBlock* before = builder_.GetInsertBlock();
  auto* taken = llvm::BasicBlock::Create(builder_.getContext(), "", before->getParent());
  auto* after = llvm::BasicBlock::Create(builder_.getContext(), "", before->getParent());
  builder_.CreateCondBr(enabled, taken, after);
  builder_.SetInsertPoint(taken);
  Value* loaded = builder_.CreateAlignedLoad(type, pointer, Align(align));
  builder_.CreateBr(after);
  builder_.SetInsertPoint(after);
  llvm::PHINode* result = builder_.CreatePHI(type, 2);
  result->addIncoming(loaded, taken);
  result->addIncoming(llvm::Constant::getNullValue(type), before);
  return result;
}

Value* Memory::load_if(int buffer, const Index& position, llvm::Type* type, Value* enabled) {
  return load_pointer_if(buffer, pointer(buffer, position), type, alignment(buffer, position),
                         enabled);
}

// Lanes at constant distances, under a condition that is a scalar or a constant mask.
Value* Memory::load_pattern(int buffer, const Index& first, const std::vector<int64_t>& offsets,
                            Value* enabled) {
  const auto lanes = static_cast<unsigned>(offsets.size());
  std::set<int64_t> needed;
  for (unsigned lane = 0; lane < lanes; ++lane) {
    if (lane_enabled(enabled, lane)) needed.insert(offsets[lane]);
  }
  Value* condition = is_mask(enabled) ? builder_.getTrue() : enabled;
  llvm::Type* element = element_type(buffer);
  Value* source = llvm::Constant::getNullValue(llvm::FixedVectorType::get(element, lanes));
  if (needed.empty()) return source;
  const int64_t low = *needed.begin();
  const int64_t span = *needed.rbegin() - low + 1;
  // One wide load and a shuffle, or else one load for each distinct element.
  // A masked load would keep registers in memory.
  const bool dense = backend_ == Backend::cpu && buffers_[buffer].role != Role::registers &&
                     needed.size() > 2 && span <= 2 * int64_t{lanes};
  if (dense) {
    std::vector<llvm::Constant*> inside;
    for (int64_t i = 0; i < std::bit_ceil<uint64_t>(span); ++i)
      inside.push_back(builder_.getInt1(i < span));
    Value* mask = llvm::ConstantVector::get(inside);
    mask = builder_.CreateSelect(condition, mask, llvm::Constant::getNullValue(mask->getType()));
    llvm::Type* window = mask->getType()->getWithNewType(element);
    source = builder_.CreateMaskedLoad(window, pointer(buffer, first + low),
                                       Align(alignment(buffer, first + low)), mask,
                                       llvm::Constant::getNullValue(window));
  } else {
    // LLVM's strength reduction takes time that is quadratic in a loop's addresses, unless it
    // cannot see through their base. Lanes that lie close keep theirs, which neighbouring taps
    // share.
    const bool far_apart =
        backend_ == Backend::cpu && is_true(condition) && needed.size() > 2 &&
        (*std::next(needed.begin()) - low) * byte_size(buffers_[buffer].type.dtype) >= kLineBytes &&
        buffers_[buffer].role != Role::registers;
    Value* start = far_apart ? builder_.CreateFreeze(pointer(buffer, first)) : nullptr;
    uint64_t slot = 0;
    for (int64_t offset : needed) {
      Value* lane = far_apart ? builder_.CreateConstGEP1_64(element, start, offset)
                              : pointer(buffer, first + offset);
      source = builder_.CreateInsertElement(
          source,
          load_pointer_if(buffer, lane, element, alignment(buffer, first + offset), condition),
          slot++);
    }
  }
  std::vector<int> picks;
  for (int64_t offset : offsets) {
    const auto found = needed.find(offset);
    picks.push_back(
        found == needed.end()
            ? 0
            : static_cast<int>(dense ? offset - low : std::distance(needed.begin(), found)));
  }
  return builder_.CreateShuffleVector(source, picks);
}

// Lane `picks[i]` takes the i-th element of the runs, which are all of one length.
Value* Memory::load_runs(int buffer, const Index& first, const std::vector<int64_t>& offsets,
                         std::span<const int> picks, unsigned length, Value* enabled) {
  llvm::Type* type = llvm::FixedVectorType::get(element_type(buffer), length);
  std::vector<Value*> runs;
  for (size_t at = 0; at < picks.size(); at += length) {
    Value* mask = builder_.CreateShuffleVector(indices_.spread(enabled), {&picks[at], length});
    const Index start = first + offsets[picks[at]];
    runs.push_back(builder_.CreateMaskedLoad(type, pointer(buffer, start),
                                             Align(alignment(buffer, start)), mask,
                                             llvm::Constant::getNullValue(type)));
  }
  std::vector<int> sources(picks.size());
  for (int at = 0; at < picks.size(); ++at) sources[picks[at]] = at;
  return builder_.CreateShuffleVector(llvm::concatenateVectors(builder_, runs), sources);
}

Value* Memory::load_lanes(int buffer, const Index& position, Value* enabled) {
  const std::optional<std::vector<int64_t>> offsets = indices_.lane_offsets(position);
  const Index first = indices_.at_lane(position, 0);
  llvm::Type* type = llvm::FixedVectorType::get(element_type(buffer), indices_.lanes());
  if (offsets && is_consecutive(*offsets)) {
    if (!is_mask(enabled)) return load_if(buffer, first, type, enabled);
    return builder_.CreateMaskedLoad(type, pointer(buffer, first), Align(alignment(buffer, first)),
                                     enabled, llvm::Constant::getNullValue(type));
  }
  if (is_true(enabled)) enabled = builder_.getTrue();
  for (const unsigned period : {2U, 4U}) {
    if (offsets && interleaves(*offsets, period)) {
      const unsigned length = offsets->size() / period;
      return load_runs(buffer, first, *offsets, llvm::createInterleaveMask(period, length), length,
                       enabled);
    }
    const unsigned bits = period * type->getScalarSizeInBits();
    if (!offsets || is_mask(enabled) || bits > 32 || !repeats(*offsets, period)) continue;
    // One word, broadcast.
    Value* word = load_if(buffer, first, builder_.getIntNTy(bits), enabled);
    return builder_.CreateBitCast(builder_.CreateVectorSplat(indices_.lanes() / period, word),
                                  type);
  }
  // The rows of a matrix instruction's factor.
  const unsigned run = 64 / type->getScalarSizeInBits();
  if (backend_ == Backend::cpu && offsets && run >= 4 && has_runs(*offsets, run)) {
    return load_runs(buffer, first, *offsets, llvm::createSequentialMask(0, offsets->size(), 0),
                     run, enabled);
  }
  // A gather is slower than a load for each lane, but much less code.
  const bool scattered = offsets && compact_ && offsets->size() > 4 && std::abs((*offsets)[1]) > 2;
  if (offsets && !scattered && (!is_mask(enabled) || llvm::isa<llvm::Constant>(enabled))) {
    return load_pattern(buffer, first, *offsets, enabled);
  }
  return nullptr;
}

Value* Memory::nibble(int buffer, Value* pair, Value* position) const {
  if (is_mask(position)) pair = indices_.spread(pair);
  if (is_mask(pair)) position = indices_.spread(position);
  const auto number = [&](int value) { return llvm::ConstantInt::get(pair->getType(), value); };
  Value* is_odd = builder_.CreateTrunc(position, position->getType()->getWithNewBitWidth(1));
  Value* high = builder_.CreateSelect(is_odd, pair, builder_.CreateShl(pair, number(4)));
  return is_unsigned(buffers_[buffer].type.dtype) ? builder_.CreateLShr(high, number(4))
                                                  : builder_.CreateAShr(high, number(4));
}

Value* Memory::load(int buffer, const Index& position, const std::vector<Bound>& bounds) {
  if (!is_4_bit(buffers_[buffer].type.dtype)) return load_stored(buffer, position, bounds);
  return nibble(buffer, load_stored(buffer, position / 2, bounds), indices_.value(position % 2));
}

Value* Memory::gather(int buffer, Value* position, Value* enabled) {
  if (!is_4_bit(buffers_[buffer].type.dtype)) return gather_stored(buffer, position, enabled);
  return nibble(buffer, gather_stored(buffer, builder_.CreateLShr(position, 1), enabled), position);
}

Value* Memory::gather_run(int buffer, Value* first, Value* enabled) {
  llvm::Type* type = llvm::FixedVectorType::get(element_type(buffer), indices_.lanes());
  const uint64_t align = byte_size(buffers_[buffer].type.dtype);
  Value* pointer = builder_.CreateGEP(element_type(buffer), base(buffer), first);
  if (!is_mask(enabled))
    return to_value(buffer, load_pointer_if(buffer, pointer, type, align, enabled));
  return to_value(buffer, builder_.CreateMaskedLoad(type, pointer, Align(align), enabled,
                                                    llvm::Constant::getNullValue(type)));
}

Value* Memory::load_stored(int buffer, const Index& position, const std::vector<Bound>& bounds) {
  const TensorType& whole = buffers_[buffer].type;
  const bool safe = Bound{position, whole.bytes() / byte_size(whole.dtype)}.always();
  const std::vector<Bound> needed = safe ? std::vector<Bound>() : bounds;
  Value*& loaded = loaded_[buffer][{position, needed}];
  if (loaded != nullptr) return loaded;
  Value* enabled = indices_.all_hold(needed);
  if (!indices_.varies(position)) {
    if (is_mask(enabled)) enabled = builder_.CreateOrReduce(enabled);
    return loaded = to_value(buffer, load_if(buffer, position, element_type(buffer), enabled));
  }
  Value* stored = load_lanes(buffer, position, enabled);
  return loaded = stored ? to_value(buffer, stored)
                         : gather_stored(buffer, indices_.value(position), enabled);
}

Value* Memory::gather_stored(int buffer, Value* position, Value* enabled) {
  llvm::Type* element = element_type(buffer);
  const uint64_t align = byte_size(buffers_[buffer].type.dtype);
  Value* pointer = builder_.CreateGEP(element, base(buffer), position);
  if (!is_mask(position)) {
    if (is_mask(enabled)) enabled = builder_.CreateOrReduce(enabled);
    return to_value(buffer, load_pointer_if(buffer, pointer, element, align, enabled));
  }
  llvm::Type* type = position->getType()->getWithNewType(element);
  return to_value(buffer,
                  builder_.CreateMaskedGather(type, pointer, Align(align), indices_.spread(enabled),
                                              llvm::Constant::getNullValue(type)));
}

void Memory::store(int buffer, const Index& position, Value* value,
                   const std::vector<Bound>& bounds) {
  loaded_.erase(buffer);
  llvm::Type* element = element_type(buffer);
  if (buffers_[buffer].type.dtype == DType::boolean) {
    value = builder_.CreateZExt(value, value->getType()->getWithNewType(element));
  }
  const auto store_at = [&](const Index& where, Value* what) {
    builder_.CreateAlignedStore(what, pointer(buffer, where), Align(alignment(buffer, where)));
  };
  if (!indices_.varies(position)) return store_at(position, value);

  value = indices_.spread(value);
  Value* enabled = indices_.all_hold(bounds);
  const std::optional<std::vector<int64_t>> offsets = indices_.lane_offsets(position);
  const Index first = indices_.at_lane(position, 0);
  if (offsets && is_consecutive(*offsets)) {
    if (is_true(enabled)) return store_at(first, value);
    builder_.CreateMaskedStore(value, pointer(buffer, first), Align(alignment(buffer, first)),
                               enabled);
  } else if (llvm::isa<llvm::Constant>(enabled)) {
    for (int lane = 0; lane < indices_.lanes(); ++lane) {
      if (!lane_enabled(enabled, lane)) continue;
      store_at(indices_.at_lane(position, lane), builder_.CreateExtractElement(value, lane));
    }
  } else {
    builder_.CreateMaskedScatter(
        value, builder_.CreateGEP(element, base(buffer), indices_.value(position)),
        Align(byte_size(buffers_[buffer].type.dtype)), enabled);
  }
}

}  // namespace opsmith
