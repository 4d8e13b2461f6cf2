#include "compiler/plan/size_table.h"

#include <algorithm>

#include "compiler/base/error.h"

namespace opsmith {
namespace {

void require_source(bool has_one, const Dimension& dimension) {
  require(
      has_one,
      "no input has an axis whose extent is {} or a multiple of it, so a call could not give it",
      dimension.name);
}

}  // namespace

std::optional<Multiple> multiple_in(const Size& extent) {
  const std::vector<Dimension> dimensions = extent.dimensions();
  if (dimensions.size() != 1) return std::nullopt;
  const std::optional<Size> scale = (extent - extent.offset()).over(Size(dimensions[0]));
  if (!scale || scale->varies()) return std::nullopt;
  return Multiple{dimensions[0], *scale, extent.offset()};
}

SizeTable::SizeTable(const std::vector<Dimension>& dimensions) : dimensions_(dimensions) {
  for (const Dimension& dimension : dimensions) {
    entries_.push_back({OPSMITH_DIMENSION, dimension.least, dimension.most});
    texts_.push_back(dimension.name);
  }
}

int32_t SizeTable::add(const Size& size) {
  return size.fold<int32_t>([&](int64_t number) { return add_entry(OPSMITH_NUMBER, number); },
                            [&](const Dimension& dimension) {
                              const auto found =
                                  std::ranges::find(dimensions_, dimension.name, &Dimension::name);
                              require_source(found != dimensions_.end(), dimension);
                              return static_cast<int32_t>(found - dimensions_.begin());
                            },
                            [&](char operation, int32_t left, int32_t right) {
                              return add_entry(operation, left, right);
                            });
}

int32_t SizeTable::add_where(const Size& amount, const Size& work, int64_t above, int64_t up_to) {
  int32_t entry = add(amount);
  const auto only_if_below = [&](const Size& less, const Size& more) {
    const int32_t left = add(less);
    entry = add_entry('*', entry, add_entry('<', left, add(more)));
  };
  if (above >= work.least()) only_if_below(above, work);
  if (up_to < work.most()) only_if_below(work, up_to + 1);
  return entry;
}

void SizeTable::add_tensor(const std::string& name, const Shape& shape, bool is_input) {
  for (int32_t position = 0; position < std::ssize(shape); ++position) {
    axes_.push_back({tensor_count_, position, add(shape[position]), add_text(name),
                     add_text(to_string(shape[position])), -1});
    if (const std::optional<Multiple> multiple = multiple_in(shape[position])) {
      axes_.back().dimension = add(Size(multiple->dimension));
      axes_.back().scale = multiple->scale;
      axes_.back().offset = multiple->offset;
    }
  }
  ++tensor_count_;
  if (is_input) ++input_count_;
}

opsmith_sizes SizeTable::counts() const {
  for (int32_t index = 0; index < std::ssize(dimensions_); ++index) {
    const auto first = std::ranges::find(axes_, index, &opsmith_axis::dimension);
    require_source(first != axes_.end() && first->tensor < input_count_, dimensions_[index]);
  }
  return {.count = static_cast<int32_t>(entries_.size()),
          .dimension_count = static_cast<int32_t>(dimensions_.size()),
          .input_count = input_count_,
          .axis_count = static_cast<int32_t>(axes_.size())};
}

int32_t SizeTable::add_entry(int64_t operation, int64_t left, int64_t right) {
  const auto [found, is_new] = known_.try_emplace({operation, left, right}, entries_.size());
  if (is_new) entries_.push_back({operation, left, right});
  return found->second;
}

int32_t SizeTable::add_text(const std::string& text) {
  const auto index = static_cast<int32_t>(std::ranges::find(texts_, text) - texts_.begin());
  if (index == std::ssize(texts_)) texts_.push_back(text);
  return index;
}

}  // namespace opsmith
