#include "compiler/codegen/cuda_tensor_map.h"

#include <algorithm>

#include "compiler/codegen/cuda_calls.h"
#include "compiler/codegen/cuda_hopper.h"

namespace opsmith {
namespace {

constexpr int64_t kStrideUnit = 16;

}  // namespace

std::optional<TensorMap> tensor_map_of(const Call& copy, const std::vector<Buffer>& buffers) {
  const Address& from = copy.addresses[1];
  const TensorType& type = buffers[from.buffer].type;
  const auto column = static_cast<int>(copy.immediates[0]);
  const auto row = static_cast<int>(copy.immediates[1]);
  const int64_t columns = copy.immediates[2];
  const int64_t rows = copy.immediates[3];
  const int64_t bytes = byte_size(type.dtype);
  const Index position = flatten(from.indices, type.shape) * bytes;
  if (position.varies()) return std::nullopt;
  const Index start = position.substitute({{column, 0}, {row, 0}});
  const int64_t pitch = position.stride(row).value_or(0);
  const int64_t apart = start.common_factor() != 0 ? start.common_factor() : rows * pitch;
  if (position.stride(column) != bytes || pitch < columns * bytes || pitch % kStrideUnit != 0 ||
      apart % kStrideUnit != 0 || start.range().min < 0) {
    return std::nullopt;
  }
  const TensorMap map{from.buffer,
                      bytes,
                      {columns, rows, start.range().max / apart + 1},
                      {pitch, apart},
                      copy.immediates[4]};
  // Coordinates are 32-bit, and a box may overshoot.
  return std::ranges::max(map.extents) < INT32_MAX / 2 ? std::optional(map) : std::nullopt;
}

std::optional<std::vector<TensorMap>> tensor_maps_of(const Routine& routine,
                                                     const std::vector<Buffer>& buffers) {
  std::vector<TensorMap> maps;
  for (const Call* copy : hopper_calls(routine, cuda_call::kCopyBox)) {
    const std::optional<TensorMap> map = tensor_map_of(*copy, buffers);
    if (!map) return std::nullopt;
    if (std::ranges::count(maps, *map) == 0) maps.push_back(*map);
  }
  return maps;
}

}  // namespace opsmith
