#pragma once

#include "compiler/base/tensor.h"
#include "compiler/execute/tolerance.h"

namespace opsmith {

// The right value of one result.
class Expectation {
 public:
  explicit Expectation(Tensor expected);

  const TensorType& type() const { return expected_.type(); }
  // For some of the elements, held to the tolerance of the whole.
  Expectation subset(Tensor elements) const;
  // A tensor that no tolerance accepts at any element, to put where the result will go.
  Tensor poison() const;
  // How `actual` is wrong, if it is. Non-finite values must match.
  std::optional<std::string> mismatch(const std::byte* actual, const Tolerance& tolerance) const;

 private:
  Tensor expected_;
  double largest_ = 0;
};

}  // namespace opsmith
