#pragma once

#include <map>
#include <tuple>

#include "compiler/base/types.h"
#include "compiler/runtime/sizes.h"

namespace opsmith {

// An extent that is scale * dimension + offset, and so tells the dimension's.
struct Multiple {
  Dimension dimension;
  int64_t scale = 1;
  int64_t offset = 0;
};
std::optional<Multiple> multiple_in(const Size& extent);

// Builds the table of compiler/runtime/sizes.h. Equal entries are one.
class SizeTable {
 public:
  explicit SizeTable(const std::vector<Dimension>& dimensions = {});

  // These two give an entry's number.
  int32_t add(const Size& size);
  // `amount` where `above` < `work` <= `up_to`, and 0 elsewhere.
  int32_t add_where(const Size& amount, const Size& work, int64_t above, int64_t up_to);

  // All inputs come before all outputs.
  void add_tensor(const std::string& name, const Shape& shape, bool is_input);

  const std::vector<opsmith_size>& entries() const { return entries_; }
  const std::vector<opsmith_axis>& axes() const { return axes_; }
  const std::vector<std::string>& texts() const { return texts_; }
  // Only the counts. Throws InputError if no axis of an input tells some dimension.
  opsmith_sizes counts() const;

 private:
  int32_t add_entry(int64_t operation, int64_t left, int64_t right = 0);
  int32_t add_text(const std::string& text);

  std::vector<Dimension> dimensions_;
  std::vector<opsmith_size> entries_;
  std::map<std::tuple<int64_t, int64_t, int64_t>, int32_t> known_;
  std::vector<opsmith_axis> axes_;
  std::vector<std::string> texts_;
  int32_t tensor_count_ = 0;
  int32_t input_count_ = 0;
};

}  // namespace opsmith
