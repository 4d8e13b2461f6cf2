#include "compiler/lower/cuda_copy.h"

#include <algorithm>

#include "compiler/base/arithmetic.h"
#include "compiler/codegen/cuda_calls.h"

namespace opsmith::cuda {
namespace {

constexpr int kOperandPhase = 1;

bool lanes_share_guards(const Expr& expr, const Counter& lane) {
  bool shared = true;
  visit(across_lanes(expr, lane), [&](const Expr& node) {
    for (const Bound& bound : node->bounds) shared = shared && !bound.index.uses(lane.id);
  });
  return shared;
}

const Expr& unguarded(const Expr& expr) { return expr->op == Op::guard ? expr->args[0] : expr; }

// Whether the operand meets its buffer's elements more than once, as a convolution's input does.
bool overlaps(const Launch& launch, const Expr& operand, int buffer) {
  int64_t points = 1;
  for (int axis = 0; axis < launch.kernel.axes.size(); ++axis) {
    if (uses(operand, axis)) points *= launch.kernel.axes[axis].extent;
  }
  return points > launch.definition.buffers[buffer].type.elements();
}

}  // namespace

TileCopy::TileCopy(Builder& builder, const Launch& launch, int operand)
    : builder_(builder),
      launch_(launch),
      staging_(*launch.plan.staging),
      tile_(staging_.tiles[operand]) {
  const std::string name = operand == 0 ? "left" : "right";
  const DType type = tile_.value->type;
  shared_ = builder.buffer(name + "_tile", Role::local,
                           {type, {staging_.slots(), tile_.panels() * tile_.rows, tile_.pitch}},
                           kOperandPhase);
  if (launch.plan.packed[operand]) pack();
  lane_ = builder.counter("lane", widest_piece());
  spread_over_threads();

  const Index step = builder.counter("step", staging_.step.extent).value();
  const Expr piece = source(step, row_, column_ + lane_.value());
  const bool fills_zeros = piece->op != Op::guard || is_constant(piece->args[1], 0);
  asynchronous_ = launch.target.compute_capability >= 80 && lane_.extent * byte_size(type) >= 4 &&
                  fills_zeros && unguarded(piece)->op == Op::read;
  if (!asynchronous_) {
    held_ = {builder.buffer(name + "_held", Role::registers, {type, {round_.extent, lane_.extent}}),
             {round_.value(), lane_.value()}};
  }
}

Address TileCopy::at(const Index& step, const Index& across, const Index& depth) const {
  return tile_.along_reduction ? element(step, across, depth) : element(step, depth, across);
}

Address TileCopy::element(const Index& step, const Index& row, const Index& column) const {
  const Index slot = step % staging_.slots();
  if (!staging_.in_groups()) return {shared_, {slot, row, column}};
  // The chunk's number is exclusive-ored with the row's, bit by bit.
  const int64_t chunk = tile_.pitch / 8;
  Index swizzled = column % chunk;
  for (int64_t bit : {1, 2, 4})
    swizzled = swizzled + (column / (chunk * bit) + row / bit) % 2 * (chunk * bit);
  return {shared_, {slot, column / tile_.pitch * tile_.rows + row, swizzled}};
}

void TileCopy::pack() {
  packed_blocks_ =
      filter(launch_.blocks, [&](const Loop& loop) { return uses(tile_.value, loop.axis); });
  std::vector<Loop> layout;
  for (const Level& level : packed_blocks_) layout.push_back(level.loop);
  const int k = staging_.step.axis;
  layout.push_back(staging_.step);
  layout.push_back({tile_.along_reduction ? tile_.axis : k, tile_.rows});
  layout.push_back({tile_.along_reduction ? k : tile_.axis, tile_.columns});
  packed_ = pack_at_load(builder_.program(), launch_.kernel, tile_.value, layout);
}

Expr TileCopy::source(const Index& step, const Index& row, const Index& column) const {
  if (packed_ >= 0) {
    std::vector<Index> indices = values_of(packed_blocks_);
    indices.insert(indices.end(), {step, row, column});
    return builder_.read({packed_, indices});
  }
  Substitution point = point_of(launch_.kernel, launch_.blocks);
  point[tile_.axis] = point[tile_.axis] + (tile_.along_reduction ? row : column);
  point[staging_.step.axis] = step * staging_.step.stride + (tile_.along_reduction ? column : row);
  return operand_at(launch_.kernel, tile_.value, point);
}

int64_t TileCopy::widest_piece() const {
  const Index step = builder_.counter("step", staging_.step.extent).value();
  const Index row = builder_.counter("row", tile_.rows).value();
  for (int64_t width = kVectorBytes / byte_size(tile_.value->type); width > 1; width /= 2) {
    if (tile_.columns % width != 0) continue;
    const Counter lane = builder_.counter("lane", width);
    const Index column = builder_.counter("piece", tile_.columns / width).value() * width;
    const Expr piece = source(step, row, column + lane.value());
    if (uses(unguarded(piece), lane.id) && lanes_share_guards(piece, lane) &&
        reads_whole_vectors(builder_.program().buffers, piece, lane.id, width)) {
      return width;
    }
  }
  return 1;
}

void TileCopy::spread_over_threads() {
  const int64_t pieces = tile_.columns / lane_.extent;
  round_ = builder_.counter("round", ceil_div(tile_.rows * pieces, builder_.threads()));
  const Index number = round_.value() * builder_.threads() + builder_.thread();
  has_piece_ = {number, tile_.rows * pieces};
  const int row_axis = tile_.along_reduction ? tile_.axis : staging_.step.axis;
  if (lane_.extent == 1 && packed_ < 0 && staging_.instruction &&
      runs_along(launch_.definition, launch_.kernel, tile_.value, row_axis)) {
    // A transposing copy: neighbouring threads follow global memory.
    row_ = number % tile_.rows;
    column_ = number / tile_.rows;
    return;
  }
  row_ = number / pieces;
  column_ = number % pieces * lane_.extent;
  // Eight threads write 16-byte pieces at once. Where they span several padded rows, rows that are
  // `pieces` apart fall on different banks.
  const bool whole_chunks = lane_.extent * byte_size(tile_.value->type) == kVectorBytes;
  if (whole_chunks && (pieces == 2 || pieces == 4) && tile_.pitch > tile_.columns &&
      tile_.rows % 8 == 0) {
    const int64_t together = 8 / pieces;
    row_ = row_ / 8 * 8 + row_ % together * pieces + row_ % 8 / together;
  }
}

Block TileCopy::each_round(Block body) const {
  return repeat(round_, For::Kind::unroll, only_if({has_piece_}, std::move(body)));
}

Block TileCopy::start(const Index& step) const {
  const Expr piece = across_lanes(source(step, row_, column_ + lane_.value()), lane_);
  if (!asynchronous_) return each_round(repeat(lane_, For::Kind::vector, assign(held_, piece)));

  const Expr first = substitute(piece, {{lane_.id, 0}});
  const Expr& read = unguarded(first);
  if (read->op != Op::read) {
    // At this step the operand is all padding.
    const Address lanes = element(step, row_, column_ + lane_.value());
    return each_round(repeat(lane_, For::Kind::vector, assign(lanes, piece)));
  }
  const bool cached = packed_ < 0 && overlaps(launch_, tile_.value, read->buffer);
  return each_round(call(cuda_call::kCopyAsync,
                         {element(step, row_, column_), {read->buffer, read->indices}},
                         {lane_.extent * byte_size(read->type), cached}, first->bounds));
}

Block TileCopy::finish(const Index& step) const {
  if (asynchronous_) return {};
  const Address to = element(step, row_, column_ + lane_.value());
  return each_round(repeat(lane_, For::Kind::vector, assign(to, builder_.read(held_))));
}

}  // namespace opsmith::cuda
