#include "compiler/lower/cuda_copy.h"

#include <algorithm>
#include <numeric>

#include "compiler/base/arithmetic.h"
#include "compiler/codegen/cuda_calls.h"
#include "compiler/codegen/cuda_tensor_map.h"
#include "compiler/lower/cuda_loads.h"
#include "compiler/lower/cuda_pack.h"

namespace opsmith::cuda {
namespace {

// The most pieces that a producer has in hand.
constexpr int64_t kVectorsInABatch = 8;
constexpr int64_t kElementsInABatch = 16;

bool lanes_share_guards(const Expr& expr, const Counter& lane) {
  bool shared = true;
  visit(across_lanes(expr, lane), [&](const Expr& node) {
    for (const Bound& bound : node->bounds) shared = shared && !bound.index.uses(lane.id);
  });
  return shared;
}

const Expr& unguarded(const Expr& expr) { return expr->op == Op::guard ? expr->args[0] : expr; }

// Whether the operand meets its buffer's elements more than once, as a convolution's input does.
bool overlaps(const Site& site, const Expr& operand, int buffer) {
  int64_t points = 1;
  for (int axis = 0; axis < site.kernel.axes.size(); ++axis) {
    if (uses(operand, axis)) points *= site.kernel.axes[axis].extent.most();
  }
  return points > site.definition.buffers[buffer].type.elements().most();
}

}  // namespace

SharedTile::SharedTile(Builder& builder, Tile tile, const std::string& name, Index earlier)
    : tile_(std::move(tile)),
      buffer_(builder.buffer(name + "_tile", Role::local, tile_.type(), kTilePhase)),
      earlier_(std::move(earlier)) {}

Address SharedTile::at(const Index& step, const Index& across, const Index& depth) const {
  return tile_.along_reduction ? element(step, across, depth) : element(step, depth, across);
}

Address SharedTile::element(const Index& step, const Index& row, const Index& column) const {
  const Index slot = (earlier_ + step) % tile_.slots;
  if (!tile_.swizzled()) return {buffer_, {slot, row, column}};
  // The chunk's number is exclusive-ored with the row's, bit by bit.
  const int64_t chunk = tile_.pitch / 8;
  Index swizzled = column % chunk;
  for (int64_t bit : {1, 2, 4})
    swizzled = swizzled + (column / (chunk * bit) + row / bit) % 2 * (chunk * bit);
  return {buffer_, {slot, column / tile_.pitch * tile_.rows + row, swizzled}};
}

TileCopy::TileCopy(Builder& builder, const Site& site, const Tile& tile, const std::string& name,
                   Index earlier)
    : SharedTile(builder, tile, name, std::move(earlier)),
      builder_(builder),
      site_(site),
      widens_(stays_narrow(site.definition, site.kernel, tile.value)) {
  const DType type = tile_.value->type;
  if (tile.packed) pack();
  lane_ = builder.counter("lane", widest_piece());
  spread_over_threads();
  if (tile.swizzled() && type == DType::f32)
    rounded_ = {builder.buffer("rounded", Role::registers, {type, {lane_.extent}}),
                {lane_.value()}};

  const Index step = builder.counter("step", tile_.step.extent).value();
  const Expr piece = source(step, row_, column_ + lane_.value());
  const bool fills_zeros = piece->op != Op::guard || is_constant(piece->args[1], 0);
  asynchronous_ = site.target.compute_capability >= 80 && lane_.extent * byte_size(type) >= 4 &&
                  !rounded_ && fills_zeros && unguarded(piece)->op == Op::read &&
                  builder.program().buffers[unguarded(piece)->buffer].role != Role::local;
  if (!asynchronous_ && !widens_) {
    held_ = {builder.buffer(name + "_held", Role::registers, {type, {round_.extent, lane_.extent}}),
             {round_.value(), lane_.value()}};
  }
}

void TileCopy::pack() {
  const int k = tile_.depth_axis;
  place_ = builder_.levels(site_.kernel,
                           {tile_.step,
                            {tile_.along_reduction ? tile_.axis : k, tile_.rows},
                            {tile_.along_reduction ? k : tile_.axis, tile_.columns}},
                           "_packed");
  const Levels blocks =
      filter(site_.blocks, [&](const Loop& loop) { return uses(tile_.value, loop.axis); });
  packed_ = pack_operand(builder_, site_, tile_.value, concat(blocks, place_));
}

Expr TileCopy::source(const Index& step, const Index& row, const Index& column) const {
  if (packed_) {
    return substitute(packed_, {{place_[0].counter.id, step},
                                {place_[1].counter.id, row},
                                {place_[2].counter.id, column}});
  }
  Substitution point = site_.point({});
  point[tile_.axis] = point[tile_.axis] + (tile_.along_reduction ? row : column);
  point[tile_.depth_axis] = point[tile_.depth_axis] + (tile_.along_reduction ? column : row);
  point[tile_.step.axis] = point[tile_.step.axis] + step * tile_.step.stride;
  return operand_at(site_.kernel, tile_.value, point);
}

int64_t TileCopy::widest_piece() const {
  const Index step = builder_.counter("step", tile_.step.extent).value();
  const Index row = builder_.counter("row", tile_.rows).value();
  for (int64_t width = kVectorBytes / byte_size(tile_.value->type); width > 1; width /= 2) {
    if (tile_.columns % width != 0) continue;
    const Counter lane = builder_.counter("lane", width);
    const Index column = builder_.counter("piece", tile_.columns / width).value() * width;
    const Expr piece = source(step, row, column + lane.value());
    if (uses(unguarded(piece), lane.id) && lanes_share_guards(piece, lane) &&
        (widens_ || reads_whole_vectors(builder_.program().buffers, piece, lane.id, width))) {
      return width;
    }
  }
  return 1;
}

void TileCopy::spread_over_threads() {
  const int64_t pieces = tile_.columns / lane_.extent;
  const int64_t rounds = ceil_div(tile_.rows * pieces, builder_.threads());
  if (tile_.has_producers) {
    batch_ = builder_.counter(
        "batch", ceil_div(rounds, lane_.extent > 1 ? kVectorsInABatch : kElementsInABatch));
  }
  round_ = builder_.counter("round", ceil_div(rounds, batch_.extent));
  const Index number =
      (batch_.value() * round_.extent + round_.value()) * builder_.threads() + builder_.thread();
  has_piece_ = {number, tile_.rows * pieces};
  const int row_axis = tile_.along_reduction ? tile_.axis : tile_.depth_axis;
  if (lane_.extent == 1 && !packed_ && tile_.instruction &&
      runs_along(site_.definition, site_.kernel, tile_.value, row_axis)) {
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

Block TileCopy::put(const Address& to, const Expr& value) const {
  Block block = repeat(lane_, For::Kind::vector, assign(rounded_.value_or(to), value));
  if (!rounded_) return block;
  append(block, repeat(lane_, For::Kind::unroll, call(cuda_call::kRoundToTf32, {*rounded_})));
  append(block, repeat(lane_, For::Kind::vector, assign(to, builder_.read(*rounded_))));
  return block;
}

// The registers hold what was read, so that nothing waits for it until `finish`.
TileCopy::Halves TileCopy::widen(const Expr& piece, const Address& to) const {
  Loads loads(builder_, lane_);
  Halves halves;
  for (const Substitution& round : iterations({{.counter = round_}})) {
    const Expr value = loads.lift(substitute(piece, round), halves.start);
    append(halves.finish, only_if({{has_piece_.index.substitute(round), has_piece_.extent}},
                                  put(at_iteration(to, round), value)));
  }
  return halves;
}

TileCopy::Halves TileCopy::halves(const Index& step) const {
  const auto each_piece = [&](const Address& to, const Expr& value) {
    return each_round(repeat(lane_, For::Kind::vector, assign(to, value)));
  };
  const Expr piece = across_lanes(source(step, row_, column_ + lane_.value()), lane_);
  const Address lanes = element(step, row_, column_ + lane_.value());
  if (widens_) return widen(piece, lanes);
  if (!asynchronous_)
    return {each_piece(held_, piece), each_round(put(lanes, builder_.read(held_)))};

  const Expr first = substitute(piece, {{lane_.id, 0}});
  const Expr& read = unguarded(first);
  // At this step the operand is all padding.
  if (read->op != Op::read) return {each_piece(lanes, piece)};
  const bool cached = !packed_ && overlaps(site_, tile_.value, read->buffer);
  return {each_round(call(cuda_call::kCopyAsync,
                          {element(step, row_, column_), {read->buffer, read->indices}},
                          {lane_.extent * byte_size(read->type), cached}, first->bounds))};
}

Block TileCopy::whole(const Index& step) const {
  Halves copy = halves(step);
  append(copy.start, std::move(copy.finish));
  return repeat(batch_, For::Kind::serial, std::move(copy.start));
}

Block TileCopy::in_boxes(const Index& step, const Address& barrier) const {
  if (!site_.target.has("copy_engine")) return {};
  // The maps take room among the kernel's parameters.
  if (builder_.program().buffers.size() > cuda_call::kMostParameters / 2) return {};
  // Columns, then rows. A packed tile is a matrix by itself.
  std::array axes = {tile_.axis, tile_.depth_axis};
  if (tile_.along_reduction) std::swap(axes[0], axes[1]);
  const std::vector<Axis>& all = site_.kernel.axes;
  const Counter column =
      builder_.counter("column", packed_ ? Size(tile_.columns) : all[axes[0]].extent);
  const Counter row = builder_.counter("row", packed_ ? Size(tile_.rows) : all[axes[1]].extent);
  // A map's extents are fixed.
  if (column.extent.varies() || row.extent.varies()) return {};
  Substitution point = site_.point({});
  point[tile_.step.axis] = step * tile_.step.stride;
  const Index left = packed_ ? 0 : point[axes[0]];
  const Index top = packed_ ? 0 : point[axes[1]];
  // A round past the last matrix, which stores nothing, reads an earlier one.
  for (auto& [axis, value] : point) value = value % all[axis].extent;
  point[axes[0]] = column.value();
  point[axes[1]] = row.value();
  const Expr matrix =
      packed_ ? source(step, row.value(), column.value()) : substitute(tile_.value, point);
  if (matrix->op != Op::read) return {};

  constexpr int64_t kMostRows = 256;
  const int64_t rows = tile_.rows <= kMostRows ? tile_.rows : std::gcd(tile_.rows, kMostRows);
  const int corner = builder_.buffer("corner", Role::registers, {DType::i32, {2}});
  Block block;
  for (int64_t down = 0; down < tile_.rows; down += rows) {
    for (int64_t across = 0; across < tile_.columns; across += tile_.pitch) {
      append(block, assign({corner, {0}}, index_value(DType::i32, left + across)));
      append(block, assign({corner, {1}}, index_value(DType::i32, top + down)));
      append(block, call(cuda_call::kCopyBox,
                         {element(step, down, across),
                          {matrix->buffer, matrix->indices},
                          barrier,
                          {corner, {0}}},
                         {column.id, row.id, column.extent, row.extent, rows}));
    }
  }
  if (!tensor_map_of(std::get<Call>(block.back().node), builder_.program().buffers)) return {};
  return let(column, 0, let(row, 0, std::move(block)));
}

}  // namespace opsmith::cuda
