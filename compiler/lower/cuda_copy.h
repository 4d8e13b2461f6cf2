#pragma once

#include "compiler/lower/cuda_kernels.h"

namespace opsmith::cuda {

// How a block's threads together copy one operand's tile into shared memory: in the widest aligned
// pieces, and asynchronously where the operand is a plain read and the chip can.
class TileCopy {
 public:
  TileCopy(Builder& builder, const Launch& launch, int operand);

  bool is_asynchronous() const { return asynchronous_; }
  // The element of `step`'s tile at these offsets along the tile's axis and along the reduction.
  Address at(const Index& step, const Index& across, const Index& depth) const;

  // Issues the reads for `step`. Other work can go between this and `finish`.
  Block start(const Index& step) const;
  // The tile is ready after this, a wait for asynchronous copies, and a barrier.
  Block finish(const Index& step) const;

 private:
  Address element(const Index& step, const Index& row, const Index& column) const;
  void pack();
  Expr source(const Index& step, const Index& row, const Index& column) const;
  int64_t widest_piece() const;
  void spread_over_threads();
  Block each_round(Block body) const;

  Builder& builder_;
  const Launch& launch_;
  const Staging& staging_;
  const Tile& tile_;
  int shared_ = -1;
  // The operand as packed at load, and the block loops that index it.
  int packed_ = -1;
  Levels packed_blocks_;
  bool asynchronous_ = false;
  // In each round, a thread moves the piece at (row_, column_), if `has_piece_`.
  Counter round_;
  Counter lane_;
  Index row_;
  Index column_;
  Bound has_piece_;
  // Where a synchronous copy holds its pieces.
  Address held_;
};

}  // namespace opsmith::cuda
