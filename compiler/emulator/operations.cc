#include "compiler/emulator/operations.h"

#include <llvm/ADT/APFloat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <stdexcept>

#include "compiler/codegen/cuda_matrix.h"
#include "compiler/emulator/phases.h"

namespace opsmith::emulation {
namespace {

using Dim = Instruction::Dim;
using Scope = Operation::Scope;
using Lanes = std::span<const Slots>;

uint32_t word(uint64_t slot) { return static_cast<uint32_t>(slot); }
std::byte* pointer(uint64_t slot) { return std::bit_cast<std::byte*>(slot); }

// A thread's operation that computes one result.
template <typename Compute>
Operation value_of(Compute compute) {
  return {Scope::thread, [=](Grid& grid, Lanes lanes) { lanes[0][0] = compute(grid, lanes[0]); }};
}

// The destination holds poison until the copy is waited for.
Operation copy_async(size_t size) {
  return {Scope::thread, [size](Grid& grid, Lanes lanes) {
            Piece copy{pointer(lanes[0][0]), size};
            const std::byte* from = pointer(lanes[0][1]);
            grid.check_access(copy.place, size, size, true);
            grid.check_access(from, size, size, false);
            std::copy_n(from, word(lanes[0][2]), copy.data);
            std::fill_n(copy.place, size, Grid::kPoison);
            grid.copies().back().push_back(copy);
          }};
}

void wait_for_copies(Grid& grid, Lanes lanes) {
  auto& groups = grid.copies();
  for (; groups.size() > word(lanes[0][0]) + 1; groups.pop_front()) {
    for (const Piece& copy : groups.front()) {
      std::memcpy(copy.place, copy.data, copy.size);
      if (copy.size != 0) grid.note_store(copy.place);
    }
  }
}

void shuffle_xor(Grid& /*grid*/, Lanes lanes) {
  // The result goes to the member mask's slot, so no value is overwritten.
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    lanes[lane][0] = lanes[(lane ^ word(lanes[lane][2])) % lanes.size()][1];
  }
}

// Lane 4r + c gets 16-bit columns 2c and 2c + 1 of row r; transposed, those rows of column r.
Operation load_matrices(int count, bool transposed) {
  return {Scope::warp, [=](Grid& grid, Lanes lanes) {
            uint16_t rows[32][8];
            for (int row = 0; row < 8 * count; ++row) {
              grid.check_access(pointer(lanes[row][0]), 16, 16, true);
              std::memcpy(rows[row], pointer(lanes[row][0]), 16);
            }
            for (int matrix = 0; matrix < count; ++matrix) {
              const auto element = [&](int row, int column) -> uint32_t {
                return transposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
              };
              for (int lane = 0; lane < 32; ++lane) {
                lanes[lane][matrix] =
                    element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
              }
            }
          }};
}

float from_f16(uint32_t bits) {
  static const std::vector<float> kValues = [] {
    std::vector<float> values;
    for (uint64_t half = 0; half <= UINT16_MAX; ++half) {
      values.push_back(
          llvm::APFloat(llvm::APFloat::IEEEhalf(), llvm::APInt(16, half)).convertToFloat());
    }
    return values;
  }();
  return kValues[bits & UINT16_MAX];
}

constexpr uint32_t kTf32Bits = 0xffffe000;

// To nearest, ties away from zero.
uint32_t to_tf32(uint32_t bits) {
  return std::isfinite(std::bit_cast<float>(bits)) ? (bits + 0x1000) & kTf32Bits : bits;
}

// The factor in the low bits of a register.
float factor_in(uint32_t bits, DType type) {
  if (type == DType::f16) return from_f16(bits);
  if (is_float(type))
    return std::bit_cast<float>(type == DType::bf16 ? bits << 16 : bits & kTf32Bits);
  return static_cast<float>(type == DType::u8 ? static_cast<uint8_t>(bits)
                                              : static_cast<int8_t>(bits));
}

// The row-major place of each thread's elements, in a matrix of `width` steps along `across`.
std::vector<int64_t> places_of(const Instruction::Layout& layout, const std::vector<int>& elements,
                               int threads, Dim down, Dim across, int64_t width) {
  std::vector<int64_t> places;
  for (int thread = 0; thread < threads; ++thread) {
    for (int element : elements) {
      places.push_back(layout.along(down, element, thread).constant() * width +
                       layout.along(across, element, thread).constant());
    }
  }
  return places;
}

// Where one factor is among a warp operation's arguments.
struct Fragment {
  DType type;
  size_t first_slot;
  std::vector<int64_t> places;

  size_t end_slot() const { return first_slot + places.size() / 32 * byte_size(type) / 4; }

  std::vector<float> matrix(Lanes lanes, int64_t size) const {
    std::vector<float> values(size);
    const int bits = bit_size(type);
    const size_t end = end_slot();
    const int64_t* place = places.data();
    for (const uint64_t* lane : lanes) {
      for (size_t slot = first_slot; slot < end; ++slot) {
        for (int shift = 0; shift < 32; shift += bits)
          values[*place++] = factor_in(word(lane[slot]) >> shift, type);
      }
    }
    return values;
  }
};

// The piece of the product that the hardware has. Products of bytes add up exactly in a float, and
// then wrap in their sum.
Operation multiply_matrices(const Instruction& instruction, DType a, DType b) {
  const MatrixPiece piece = pieces_of(instruction)[0];
  const auto depth = static_cast<int64_t>(piece.right.size()) * 32 / instruction.columns;
  const Fragment left{a, 0,
                      places_of(instruction.left, piece.left, 32, Dim::row, Dim::depth, depth)};
  const Fragment right{
      b, left.end_slot(),
      places_of(instruction.right, piece.right, 32, Dim::column, Dim::depth, depth)};
  const std::vector<int64_t> sums =
      places_of(instruction.sums, piece.sums, 32, Dim::row, Dim::column, instruction.columns);
  return {Scope::warp, [=, &instruction](Grid&, Lanes lanes) {
            const std::vector<float> rows = left.matrix(lanes, instruction.rows * depth);
            const std::vector<float> columns = right.matrix(lanes, instruction.columns * depth);
            const size_t first_sum = right.end_slot();
            const size_t each = sums.size() / 32;
            for (size_t at = 0; at < sums.size(); ++at) {
              uint64_t* lane = lanes[at / each];
              const uint32_t before = word(lane[first_sum + at % each]);
              const float* row = &rows[sums[at] / instruction.columns * depth];
              const float* column = &columns[sums[at] % instruction.columns * depth];
              const float sum = std::inner_product(row, row + depth, column, 0.0F);
              lane[at % each] = is_float(a)
                                    ? std::bit_cast<uint32_t>(std::bit_cast<float>(before) + sum)
                                    : before + static_cast<int32_t>(sum);
            }
          }};
}

// The first `rows` rows, from `first` on, of the matrix that a descriptor points at, which is 32
// bytes deep. Only the 128-byte swizzle is modelled.
std::vector<float> read_described(Grid& grid, uint64_t descriptor, bool transposed, int first,
                                  int rows, DType type) {
  const auto field = [&](int shift) { return (descriptor >> shift & 0x3fff) * 16; };
  if (descriptor >> 62 != 1) grid.fail("a matrix descriptor has another swizzle");
  std::byte* shared = grid.shared_memory();
  const uint64_t start = (field(0) - std::bit_cast<uintptr_t>(shared)) & 0x3ffff;
  const int bytes = byte_size(type);
  if (transposed && bytes != 2) grid.fail("only 16-bit factors can be transposed");
  const int depth = 32 / bytes;
  std::vector<float> matrix;
  for (int row = first; row < first + rows; ++row) {
    for (int k = 0; k < depth; ++k) {
      const uint64_t offset =
          start + (transposed
                       ? row / 64 * field(16) + k / 8 * field(32) + k % 8 * 128 + row % 64 * 2
                       : row / 8 * field(32) + row % 8 * 128 + k * bytes);
      std::byte* place = shared + (offset ^ (offset >> 7 & 7) << 4);
      if (offset % 16 == 0) {
        grid.check_access(place, 16, 16, true);
        grid.check_published(place);
        std::copy_n(place, 16, grid.products().back().emplace_back(Piece{place, 16}).data);
      }
      uint32_t bits = 0;
      for (int at = 0; at < bytes; ++at) bits |= std::to_integer<uint32_t>(place[at]) << 8 * at;
      matrix.push_back(factor_in(bits, type));
    }
  }
  return matrix;
}

// Each warp makes its own rows of the sums, at once; the wait checks that the operands lasted until
// then.
Operation multiply_in_groups(const Instruction& instruction, DType a, DType b, int columns,
                             const std::optional<Fragment>& held) {
  std::vector<int> elements(columns / instruction.columns * instruction.sums.size());
  std::iota(elements.begin(), elements.end(), 0);
  const std::vector<int64_t> sums =
      places_of(instruction.sums, elements, 32, Dim::row, Dim::column, columns);
  const int rows = static_cast<int>(instruction.rows) / 4;
  const int64_t depth = instruction.depth;
  const bool real = is_float(a);
  return {Scope::warp, [=](Grid& grid, Lanes lanes) {
            if (!grid.may_multiply()) grid.fail("a product starts without a fence on its sums");
            // The arguments are the two factors, whether those in memory are transposed, and the
            // sums.
            const size_t first_sum = held ? held->end_slot() + 2 : 4;
            const auto left = held ? held->matrix(lanes, rows * depth)
                                   : read_described(grid, lanes[0][0], word(lanes[0][2]) != 0,
                                                    grid.thread() / 32 % 4 * rows, rows, a);
            const auto right = read_described(grid, lanes[0][held ? held->end_slot() : 1],
                                              word(lanes[0][first_sum - 1]) != 0, 0, columns, b);
            const int64_t* place = sums.data();
            for (uint64_t* lane : lanes) {
              for (size_t at = 0; at < elements.size(); ++at, ++place) {
                const float* row = &left[*place / columns * depth];
                const float sum =
                    std::inner_product(row, row + depth, &right[*place % columns * depth], 0.0F);
                const uint32_t before = word(lane[first_sum + at]);
                lane[at] = real ? std::bit_cast<uint32_t>(std::bit_cast<float>(before) + sum)
                                : before + static_cast<int32_t>(sum);
              }
            }
          }};
}

void wait_for_products(Grid& grid, Lanes lanes) {
  Background& groups = grid.products();
  for (; groups.size() > word(lanes[0][0]) + 1; groups.pop_front()) {
    for (const Piece& read : groups.front()) {
      if (std::memcmp(read.place, read.data, read.size) != 0)
        grid.fail("a tile changed while a product was using it");
    }
  }
  // The threads may then touch the sums.
  if (word(lanes[0][0]) == 0) grid.may_multiply() = false;
}

// Each warp of a group holds its rows as it would for an instruction of its own.
Fragment left_in_registers(DType type) {
  const Instruction& own = *std::ranges::find_if(all_instructions(), [&](const Instruction& row) {
    return row.scope == Instruction::Scope::warp && row.multiplies(type, type);
  });
  return {type, 0,
          places_of(own.left, pieces_of(own)[0].left, 32, Dim::row, Dim::depth, own.depth)};
}

// The row of the instruction table that is spelled so.
Operation matrix_model(std::string_view name) {
  const bool from_registers = name.ends_with(kFromRegisters);
  if (from_registers) name.remove_suffix(kFromRegisters.size());
  constexpr std::array kFactors = {DType::f32, DType::f16, DType::bf16, DType::i8, DType::u8};
  constexpr int kMostColumns = 256;
  for (const Instruction& row : all_instructions()) {
    for (DType a : kFactors) {
      for (DType b : kFactors) {
        if (row.scope == Instruction::Scope::vector || !row.multiplies(a, b)) continue;
        for (int columns = 8; columns <= (row.in_groups() ? kMostColumns : 8); columns += 8) {
          if (spelling_of(row, a, b, columns) != name) continue;
          if (!row.in_groups()) return multiply_matrices(row, a, b);
          return multiply_in_groups(
              row, a, b, columns,
              from_registers ? std::optional(left_in_registers(a)) : std::nullopt);
        }
      }
    }
  }
  throw std::logic_error("the emulator has no model of " + std::string(name));
}

Models all_models() {
  // Launches here never overlap, and registers have no limit.
  const Operation nothing{Scope::thread, [](Grid&, Lanes) {}};
  Models models = {
      // It only pins registers.
      {"", nothing},
      {"griddepcontrol.wait", nothing},
      {"griddepcontrol.launch_dependents", nothing},
      {"setmaxnreg.dec.sync.aligned.u32", {Scope::warp, nothing.run}},
      {"setmaxnreg.inc.sync.aligned.u32", {Scope::warp, nothing.run}},
      {"fence.proxy.async.shared::cta",
       {Scope::thread, [](Grid& grid, Lanes) { grid.publish_stores(); }}},
      {"wgmma.fence.sync.aligned",
       {Scope::warp, [](Grid& grid, Lanes) { grid.may_multiply() = true; }}},
      {"wgmma.commit_group.sync.aligned",
       {Scope::warp, [](Grid& grid, Lanes) { grid.products().emplace_back(); }}},
      {"wgmma.wait_group.sync.aligned", {Scope::warp, wait_for_products}},
      {"llvm.nvvm.read.ptx.sreg.ctaid.x", value_of([](Grid& grid, Slots) { return grid.block(); })},
      {"llvm.nvvm.read.ptx.sreg.tid.x", value_of([](Grid& grid, Slots) { return grid.thread(); })},
      {"llvm.nvvm.barrier0", {Scope::block}},
      {"bar.sync", {Scope::first_warps}},
      {"llvm.nvvm.ex2.approx.ftz.f", value_of([](Grid&, Slots slots) {
         const float power = std::exp2(std::bit_cast<float>(word(slots[0])));
         return std::fpclassify(power) == FP_SUBNORMAL ? 0 : std::bit_cast<uint32_t>(power);
       })},
      {"llvm.nvvm.cp.async.ca.shared.global.4.s", copy_async(4)},
      {"llvm.nvvm.cp.async.ca.shared.global.8.s", copy_async(8)},
      {"llvm.nvvm.cp.async.ca.shared.global.16.s", copy_async(16)},
      {"llvm.nvvm.cp.async.cg.shared.global.16.s", copy_async(16)},
      {"llvm.nvvm.cp.async.commit.group",
       {Scope::thread, [](Grid& grid, Lanes) { grid.copies().emplace_back(); }}},
      {"llvm.nvvm.cp.async.wait.group", {Scope::thread, wait_for_copies}},
      {"llvm.nvvm.shfl.sync.bfly.f32", {Scope::warp, shuffle_xor}},
      {"llvm.nvvm.shfl.sync.bfly.i32", {Scope::warp, shuffle_xor}},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16", load_matrices(2, false)},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16", load_matrices(4, false)},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.trans.b16", load_matrices(2, true)},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16", load_matrices(4, true)},
      {"llvm.nvvm.f2tf32.rna",
       value_of([](Grid&, Slots slots) { return to_tf32(word(slots[0])); })},
  };
  models.merge(phase_models());
  return models;
}

}  // namespace

Operation model_of(std::string_view name) {
  thread_local auto models = all_models();
  const auto found = models.find(name);
  return (found != models.end() ? found : models.emplace(name, matrix_model(name)).first)->second;
}

}  // namespace opsmith::emulation
