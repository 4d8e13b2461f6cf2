#include "compiler/lower/cuda_multiply.h"

#include <algorithm>

#include "compiler/codegen/cuda_calls.h"

namespace opsmith::cuda {
namespace {

using Dim = Instruction::Dim;

// Loads what one pass of the first inner loop needs of an operand, in vectors along the tile's
// rows. Returns the operand's register for the other inner loops.
Expr load_operand(Builder& builder, const StepProducts& products, int operand, Block& block) {
  const Tile& tile = products.tiles[operand]->tile();
  const int k = tile.depth_axis;
  Levels levels = filter({products.inner.begin() + 1, products.inner.end()}, [&](const Loop& loop) {
    return loop.axis == k || loop.axis == tile.axis;
  });
  for (auto& [loop, counter] : levels) {
    const bool contiguous = loop.axis == (tile.along_reduction ? k : tile.axis) &&
                            loop.stride == 1 && loop.extent > 1 && loop.extent <= kVectorBytes;
    loop.kind = contiguous ? LoopKind::vector : LoopKind::unroll;
  }
  std::ranges::stable_sort(levels, {}, [](const Level& level) { return level.loop.kind; });
  const Address held{builder.buffer(operand == 0 ? "left" : "right", Role::registers,
                                    {tile.value->type, extents_of(levels)}),
                     values_of(levels)};
  const Levels all = concat(products.threads, products.inner);
  const Address from = products.tiles[operand]->at(products.step, offset_along(all, tile.axis),
                                                   offset_along(all, k));
  append(block, nest(levels, assign(held, builder.read(from))));
  return builder.read(held);
}

// What the first lane of a warp, or of a group, adds to the axes.
Levels first_lane(const StepProducts& products) {
  const Instruction& instruction = *products.tiles[1]->tile().instruction;
  return {products.threads.begin(), products.threads.end() - std::ssize(instruction.sums.threads)};
}

// Loads a warp's fragments of an operand for one pass of the first inner loop, and returns the
// first register of the fragment that its own inner loop picks.
Address load_fragments(Builder& builder, const StepProducts& products, int operand, Block& block) {
  const SharedTile& shared = *products.tiles[operand];
  const Tile& tile = shared.tile();
  const Instruction::Layout& layout =
      operand == 0 ? tile.instruction->left : tile.instruction->right;
  const Counter& fragment = products.inner[1 + operand].counter;
  const int64_t per_word = 4 / byte_size(tile.value->type);
  const int64_t words = layout.size() / per_word;
  const int registers = builder.buffer(operand == 0 ? "left" : "right", Role::registers,
                                       {DType::i32, {fragment.extent * words}});
  // A matrix fills one register of each lane. It starts where the first lane has that register.
  const int64_t count = fragment.extent * words % 4 == 0 ? 4 : 2;
  const Counter load = builder.counter("matrices", fragment.extent * words / count);
  const Index element = (load.value() * count + builder.thread() / 8 % count) * per_word;
  const Index row = builder.thread() % 8;
  const Levels warp = concat(first_lane(products), {products.inner[0]});
  const Index across = offset_along(warp, tile.axis) +
                       element / layout.size() * products.inner[1 + operand].loop.stride +
                       layout.along(operand == 0 ? Dim::row : Dim::column, element % layout.size());
  const Index depth = offset_along(warp, tile.depth_axis) + layout.along(Dim::depth, element);
  const Address from = tile.along_reduction ? shared.at(products.step, across + row, depth)
                                            : shared.at(products.step, across, depth + row);
  append(block, repeat(load, For::Kind::unroll,
                       call(cuda_call::kLoadMatrices, {{registers, {load.value() * count}}, from},
                            {count, !tile.along_reduction})));
  return {registers, {fragment.value() * words}};
}

// `loads` gives one pass of the first inner loop its fragments.
Block multiply_fragments(const StepProducts& products, DType left_type, const Address& left,
                         const Address& right, Block loads) {
  const Levels& inner = products.inner;
  const Address sums{products.sums.buffer,
                     {inner[1].counter.value(), inner[2].counter.value(), 0, 0}};
  append(loads, nest({inner[1], inner[2]},
                     call(cuda_call::kMultiplyMatrices, {sums, left, right},
                          {static_cast<int64_t>(left_type),
                           static_cast<int64_t>(products.tiles[1]->tile().value->type)})));
  return nest({inner[0]}, std::move(loads));
}

Block multiply_in_threads(Builder& builder, const StepProducts& products) {
  const DType type = builder.read(products.sums)->type;
  Block block;
  const Expr left = cast(type, load_operand(builder, products, 0, block));
  const Expr right = cast(type, load_operand(builder, products, 1, block));
  append(block, nest({products.inner.begin() + 1, products.inner.end()},
                     assign(products.sums, left * right, Reducer::sum)));
  return nest({products.inner[0]}, std::move(block));
}

// `held` stands in for a left tile.
Block multiply_in_groups(const StepProducts& products, const Address& held = {}) {
  const Levels& inner = products.inner;
  const Levels each = {inner[0], inner[1]};
  const Levels place = concat(first_lane(products), each);
  const auto& [left, right] = products.tiles;
  std::vector<Address> addresses = {{products.sums.buffer, {inner[1].counter.value(), 0, 0, 0}}};
  std::vector<int64_t> immediates = {
      static_cast<int64_t>((left ? left : right)->tile().value->type),
      static_cast<int64_t>(right->tile().value->type),
      right->tile().instruction->columns * inner[2].counter.extent};
  for (const SharedTile* shared : products.tiles) {
    if (!shared) {
      addresses.push_back(held);
      immediates.push_back(0);
      continue;
    }
    const Tile& tile = shared->tile();
    addresses.push_back(shared->at(products.step, offset_along(place, tile.axis),
                                   offset_along(place, tile.depth_axis)));
    immediates.push_back(
        tile.along_reduction ? 0 : tile.rows * tile.pitch * byte_size(tile.value->type));
  }
  Block block = call(cuda_call::kBeginProducts);
  append(block,
         nest(each, call(left ? cuda_call::kMultiplyInGroups : cuda_call::kMultiplyFromRegisters,
                         addresses, immediates)));
  append(block, call(cuda_call::kCommitProducts));
  return block;
}

}  // namespace

Block multiply(Builder& builder, const StepProducts& products) {
  const Tile& tile = products.tiles[0]->tile();
  if (!tile.instruction) return multiply_in_threads(builder, products);
  if (tile.instruction->in_groups()) return multiply_in_groups(products);
  Block loads;
  const Address left = load_fragments(builder, products, 0, loads);
  const Address right = load_fragments(builder, products, 1, loads);
  return multiply_fragments(products, tile.value->type, left, right, std::move(loads));
}

Block multiply_from_registers(Builder& builder, const StepProducts& products, int left) {
  const SharedTile& shared = *products.tiles[1];
  const Tile& tile = shared.tile();
  const Instruction& instruction = *tile.instruction;
  const DType type = tile.value->type;
  const Levels& inner = products.inner;
  const Index pass = inner[0].counter.value();
  const Index down = inner[1].counter.value();
  Block loads;
  if (byte_size(type) == 2) {
    // Two neighbouring fragments of sums are one of left factors.
    const Address held{left, {down, pass * 2, 0, 0}};
    if (instruction.in_groups()) return multiply_in_groups(products, held);
    const Address right = load_fragments(builder, products, 1, loads);
    return multiply_fragments(products, type, held, right, std::move(loads));
  }
  // A lane has other columns of the sums than the depths that it needs. The order of a sum is free,
  // so the right factors are read in the order that the lanes have.
  const Counter half = builder.counter("half", 2);
  const Counter pair = builder.counter("pair", 2);
  const Index lane = builder.thread() % kWarp;
  const Index depth =
      pass * instruction.depth + instruction.sums.along(Dim::column, pair.value(), lane);
  const Index across =
      offset_along({inner[2]}, tile.axis) + instruction.right.along(Dim::column, 0, lane);
  const int a = builder.buffer("left", Role::registers, {type, {inner[1].counter.extent, 2, 2}});
  const int b = builder.buffer("right", Role::registers, {type, {inner[2].counter.extent, 2}});
  const Expr held = builder.read({left, {down, pass, half.value(), pair.value()}});
  loads = nest({inner[1]}, repeat(half, For::Kind::unroll,
                                  assign({a, {down, pair.value(), half.value()}}, held)));
  append(loads, nest({inner[2]}, assign({b, {inner[2].counter.value(), pair.value()}},
                                        builder.read(shared.at(products.step, across, depth)))));
  return multiply_fragments(products, type, {a, {down, 0, 0}}, {b, {inner[2].counter.value(), 0}},
                            repeat(pair, For::Kind::unroll, std::move(loads)));
}

}  // namespace opsmith::cuda
