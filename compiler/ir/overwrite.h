#pragma once

#include "compiler/ir/definition.h"

// Tasks whose one result is an operand with some elements changed, as when a cache is written.
namespace opsmith {

// That operand's buffer, if the result can take its memory: only the last kernel reads it, and only
// at the point that it writes.
std::optional<int> kept_operand(const Definition& definition);

// The changes alone. For each row in order, if its position is in [0, slots):
//   for each column:  result[store] = value
struct Overwrite {
  // The variables, which are also a routine's first free ones. A slot is a position that is inside.
  enum Variable { kRow = 2, kColumn, kSlot };

  // The buffer that is kept. No expression here reads it, or any temporary.
  int kept = 0;
  Size rows;
  Size columns;
  Size slots;
  // An integer over the row.
  Expr position;
  std::vector<Index> store;
  Expr value;
  // Whether two rows may reach the same elements.
  bool collides = false;
};

// Nothing unless the kernels show which elements change.
std::optional<Overwrite> find_overwrite(const Definition& definition);

}  // namespace opsmith
