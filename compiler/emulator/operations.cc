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

namespace opsmith::emulation {
namespace {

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
    for (const Piece& copy : groups.front()) std::memcpy(copy.place, copy.data, copy.size);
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
float from_bf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }
constexpr uint32_t kTf32Bits = 0xffffe000;
float from_tf32(uint32_t bits) { return std::bit_cast<float>(bits & kTf32Bits); }
// Integer sums wrap, so they are kept unsigned.
uint32_t from_s8(uint32_t bits) { return static_cast<int8_t>(bits); }
uint32_t from_u8(uint32_t bits) { return static_cast<uint8_t>(bits); }

// To nearest, ties away from zero.
uint32_t to_tf32(uint32_t bits) {
  return std::isfinite(std::bit_cast<float>(bits)) ? (bits + 0x1000) & kTf32Bits : bits;
}

// Every fragment is made of 8-row pieces, a register each, in which lane 4r + c holds the c-th word
// of row r. The pieces of `a` go down its `kRows` first and then along the reduction; those of `b`
// are columns. Lane 4r + c has the sums of columns 2c and 2c + 1 in rows r and r + 8.
template <int kRows, int kDepth, int kBits, auto kDecodeA, auto kDecodeB>
void multiply_matrices(Grid& /*grid*/, Lanes lanes) {
  using Sum = decltype(kDecodeA(0));
  constexpr int kPerWord = 32 / kBits;
  constexpr int kDown = kRows / 8;
  constexpr int kAlong = kDepth / (4 * kPerWord);
  constexpr int kFirstB = kDown * kAlong;
  constexpr int kFirstSum = kFirstB + kAlong;
  Sum a[kRows][kDepth];
  Sum b[kDepth][8];
  Sum sums[kRows][8];
  for (int lane = 0; lane < 32; ++lane) {
    for (int along = 0; along < kAlong; ++along) {
      for (int i = 0; i < kPerWord; ++i) {
        const int k = (along * 4 + lane % 4) * kPerWord + i;
        for (int down = 0; down < kDown; ++down) {
          a[down * 8 + lane / 4][k] =
              kDecodeA(word(lanes[lane][along * kDown + down]) >> i * kBits);
        }
        b[k][lane / 4] = kDecodeB(word(lanes[lane][kFirstB + along]) >> i * kBits);
      }
    }
    for (int i = 0; i < 2 * kDown; ++i) {
      sums[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2] =
          std::bit_cast<Sum>(word(lanes[lane][kFirstSum + i]));
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) sums[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 2 * kDown; ++i) {
      lanes[lane][i] = std::bit_cast<uint32_t>(sums[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2]);
    }
  }
}

// The first `rows` rows, from `first` on, of the 16-deep matrix that a descriptor points at. Only
// the 128-byte swizzle is modelled.
std::vector<std::array<float, 16>> read_described(Grid& grid, uint64_t descriptor, bool transposed,
                                                  int first, int rows, float (*decode)(uint32_t)) {
  const auto field = [&](int shift) { return (descriptor >> shift & 0x3fff) * 16; };
  if (descriptor >> 62 != 1) grid.fail("a matrix descriptor has another swizzle");
  const uint64_t start = (field(0) - std::bit_cast<uintptr_t>(grid.shared_memory())) & 0x3ffff;
  std::vector<std::array<float, 16>> matrix(rows);
  for (int i = 0; i < rows; ++i) {
    const int row = first + i;
    for (int k = 0; k < 16; ++k) {
      const uint64_t offset = start + (transposed ? row / 64 * field(16) + k / 8 * field(32) +
                                                        k % 8 * 128 + row % 64 * 2
                                                  : row / 8 * field(32) + row % 8 * 128 + k * 2);
      std::byte* place = grid.shared_memory() + (offset ^ (offset >> 7 & 7) << 4);
      if (offset % 16 == 0) {
        grid.check_access(place, 16, 16, true);
        std::copy_n(place, 16, grid.products().back().emplace_back(Piece{place, 16}).data);
      }
      uint16_t bits = 0;
      std::memcpy(&bits, place, sizeof bits);
      matrix[i][k] = decode(bits);
    }
  }
  return matrix;
}

// Warp w of the group has rows 16w on, as `multiply_matrices` would for each eight columns. The
// sums are made at once; the wait checks that the operands lasted until then.
Operation multiply_in_groups(int columns, float (*decode)(uint32_t)) {
  return {Scope::warp, [=](Grid& grid, Lanes lanes) {
            constexpr int kFirstSum = 4;
            const auto a = read_described(grid, lanes[0][0], word(lanes[0][2]) != 0,
                                          grid.thread() / 32 % 4 * 16, 16, decode);
            const auto b =
                read_described(grid, lanes[0][1], word(lanes[0][3]) != 0, 0, columns, decode);
            for (int lane = 0; lane < 32; ++lane) {
              for (int i = 0; i < columns / 2; ++i) {
                const auto& row = a[i / 2 % 2 * 8 + lane / 4];
                const auto& column = b[i / 4 * 8 + lane % 4 * 2 + i % 2];
                lanes[lane][i] = std::bit_cast<uint32_t>(
                    std::inner_product(row.begin(), row.end(), column.begin(),
                                       std::bit_cast<float>(word(lanes[lane][kFirstSum + i]))));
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
}

template <int kRows, int kDepth>
void add_byte_multiplies(std::map<std::string, Operation, std::less<>>& models) {
  const std::string name =
      "llvm.nvvm.mma.m" + std::to_string(kRows) + "n8k" + std::to_string(kDepth) + ".row.col.";
  models[name + "s8"] = {Scope::warp, multiply_matrices<kRows, kDepth, 8, from_s8, from_s8>};
  models[name + "s8.u8"] = {Scope::warp, multiply_matrices<kRows, kDepth, 8, from_s8, from_u8>};
  models[name + "u8.s8"] = {Scope::warp, multiply_matrices<kRows, kDepth, 8, from_u8, from_s8>};
  models[name + "u8"] = {Scope::warp, multiply_matrices<kRows, kDepth, 8, from_u8, from_u8>};
}

std::map<std::string, Operation, std::less<>> all_models() {
  // Launches here never overlap, and memory has one view.
  const Operation nothing{Scope::thread, [](Grid&, Lanes) {}};
  std::map<std::string, Operation, std::less<>> models = {
      {"griddepcontrol.wait", nothing},
      {"griddepcontrol.launch_dependents", nothing},
      {"fence.proxy.async.shared::cta", nothing},
      {"wgmma.fence.sync.aligned", nothing},
      {"wgmma.commit_group.sync.aligned",
       {Scope::warp, [](Grid& grid, Lanes) { grid.products().emplace_back(); }}},
      {"wgmma.wait_group.sync.aligned", {Scope::warp, wait_for_products}},
      {"llvm.nvvm.read.ptx.sreg.ctaid.x", value_of([](Grid& grid, Slots) { return grid.block(); })},
      {"llvm.nvvm.read.ptx.sreg.tid.x", value_of([](Grid& grid, Slots) { return grid.thread(); })},
      {"llvm.nvvm.barrier0", {Scope::block}},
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
      {"llvm.nvvm.mma.m16n8k16.row.col.f32.f32",
       {Scope::warp, multiply_matrices<16, 16, 16, from_f16, from_f16>}},
      {"llvm.nvvm.mma.m16n8k8.row.col.f32.f32",
       {Scope::warp, multiply_matrices<16, 8, 16, from_f16, from_f16>}},
      {"llvm.nvvm.mma.m16n8k16.row.col.bf16",
       {Scope::warp, multiply_matrices<16, 16, 16, from_bf16, from_bf16>}},
      {"llvm.nvvm.mma.m16n8k8.row.col.tf32",
       {Scope::warp, multiply_matrices<16, 8, 32, from_tf32, from_tf32>}},
  };
  add_byte_multiplies<16, 32>(models);
  add_byte_multiplies<8, 16>(models);
  for (int columns = 8; columns <= 256; columns += 8) {
    const std::string name =
        "wgmma.mma_async.sync.aligned.m64n" + std::to_string(columns) + "k16.f32.";
    models[name + "f16.f16"] = multiply_in_groups(columns, from_f16);
    models[name + "bf16.bf16"] = multiply_in_groups(columns, from_bf16);
  }
  return models;
}

}  // namespace

Operation model_of(std::string_view name) {
  static const auto kModels = all_models();
  const auto found = kModels.find(name);
  if (found == kModels.end()) {
    throw std::logic_error("the emulator has no model of " + std::string(name));
  }
  return found->second;
}

}  // namespace opsmith::emulation
