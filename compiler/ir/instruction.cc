#include "compiler/ir/instruction.h"

namespace opsmith {
namespace {

using enum Instruction::Scope;
using enum Instruction::Dim;
using enum Instruction::Result;
using Layout = Instruction::Layout;

template <DType kType>
bool both(DType a, DType b) {
  return a == kType && b == kType;
}
bool bytes(DType a, DType b) {
  return (a == DType::i8 || a == DType::u8) && (b == DType::i8 || b == DType::u8);
}
bool up_to_16_bits(DType a, DType b) {
  return bytes(a == DType::i16 ? DType::i8 : a, b == DType::i16 ? DType::i8 : b);
}
bool like_bytes(DType a, DType b) { return bytes(a, b) && a == b; }
bool mixed_bytes(DType a, DType b) { return bytes(a, b) && a != b; }

template <int kGeneration>
bool from_sm(const Target& target) {
  return target.compute_capability >= kGeneration;
}
bool is_turing(const Target& target) { return target.compute_capability == 75; }

// These give a row's shape and layouts. In a dot, neighbouring lanes share a sum.
// clang-format off
#define DOT(k) 1, 4, k, {{{column, 4}, {depth, k}}}, {{{column, 4}, {depth, k}}}, {{{column, 4}}}
// Two rows by two columns, each factor's depth in neighbouring lanes.
#define MMLA(k) 2, 2, k, \
  {{{row, 2}, {depth, k}}}, {{{column, 2}, {depth, k}}}, {{{row, 2}, {column, 2}}}
// clang-format on
// `word` factors fill a register.
#define MMA(word)                                                                           \
  16, 8, 8 * (word),                                                                        \
      {{{depth, 2, 4 * (word)}, {row, 2, 8}, {depth, word}}, {{row, 8}, {depth, 4, word}}}, \
      {{{depth, 2, 4 * (word)}, {depth, word}}, {{column, 8}, {depth, 4, word}}}, {         \
    {{row, 2, 8}, {column, 2}}, { {row, 8}, {column, 4, 2} }                                \
  }
#define WGMMA(k)                                                           \
  64, 8, k, {}, {}, {                                                      \
    {{row, 2, 8}, {column, 2}}, { {row, 4, 16}, {row, 8}, {column, 4, 2} } \
  }

Index digits_along(Instruction::Dim dim, const std::vector<Instruction::Digit>& digits,
                   Index number) {
  Index sum;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    if (digit->dim == dim) sum = sum + number % digit->extent * digit->stride;
    number = number / digit->extent;
  }
  return sum;
}

}  // namespace

std::span<const Instruction> all_instructions() {
  // clang-format off
  static const Instruction table[] = {
      {"vpdpbusd", vector, mixed_bytes, DOT(4),
       [](const Target& t) { return t.has(t.vector_bytes == 64 ? "avx512vnni" : "avxvnni"); }, 1,
       {"x86.avx512.vpdpbusd.128", "x86.avx512.vpdpbusd.256", "x86.avx512.vpdpbusd.512"}},
      {"pmaddubsw", vector, mixed_bytes, DOT(4), [](const Target& t) { return t.has("sse4.1"); }, 1.3,
       {"x86.ssse3.pmadd.ub.sw.128", "x86.avx2.pmadd.ub.sw", "x86.avx512.pmaddubs.w.512"}, 8, halves, 127},
      {"pmaddwd", vector, up_to_16_bits, DOT(2), [](const Target& t) { return t.has("sse4.1"); }, 1.3,
       {"x86.sse2.pmadd.wd", "x86.avx2.pmadd.wd", "x86.avx512.pmaddw.d.512"}, 16, products},
      {"vdpbf16ps", vector, both<DType::bf16>, DOT(2),
       [](const Target& t) { return t.vector_bytes == 64 && t.has("avx512bf16"); }, 1,
       {"x86.avx512bf16.dpbf16ps.128", "x86.avx512bf16.dpbf16ps.256", "x86.avx512bf16.dpbf16ps.512"}},

      {"smmla", vector, both<DType::i8>, MMLA(8), [](const Target& t) { return t.has("i8mm"); }, 1,
       {"aarch64.neon.smmla"}, 8},
      {"ummla", vector, both<DType::u8>, MMLA(8), [](const Target& t) { return t.has("i8mm"); }, 1,
       {"aarch64.neon.ummla"}, 8},
      {"usmmla", vector, mixed_bytes, MMLA(8), [](const Target& t) { return t.has("i8mm"); }, 1,
       {"aarch64.neon.usmmla"}, 8},
      {"bfmmla", vector, both<DType::bf16>, MMLA(4), [](const Target& t) { return t.has("bf16"); }, 1,
       {"aarch64.neon.bfmmla"}},
      {"sdot", vector, both<DType::i8>, DOT(4), [](const Target& t) { return t.has("dotprod"); }, 1,
       {"aarch64.neon.sdot"}, 8},
      {"udot", vector, both<DType::u8>, DOT(4), [](const Target& t) { return t.has("dotprod"); }, 1,
       {"aarch64.neon.udot"}, 8},
      {"usdot", vector, mixed_bytes, DOT(4), [](const Target& t) { return t.has("i8mm"); }, 1,
       {"aarch64.neon.usdot"}, 8},
      {"bfdot", vector, both<DType::bf16>, DOT(2), [](const Target& t) { return t.has("bf16"); }, 1,
       {"aarch64.neon.bfdot"}},

      {"mma_f16", warp, both<DType::f16>, MMA(2), from_sm<80>, 6, {"llvm.nvvm.mma.m16n8k16.row.col.f32.f32"}},
      {"mma_bf16", warp, both<DType::bf16>, MMA(2), from_sm<80>, 6, {"llvm.nvvm.mma.m16n8k16.row.col.bf16"}},
      {"mma_i8", warp, bytes, MMA(4), from_sm<80>, 6, {"llvm.nvvm.mma.m16n8k32.row.col.{bytes}"}},
      {"mma_tf32", warp, both<DType::f32>, MMA(1), [](const Target& t) { return t.allow_tf32 && from_sm<80>(t); }, 6,
       {"llvm.nvvm.mma.m16n8k8.row.col.tf32"}},
      {"mma_f16", warp, both<DType::f16>, MMA(2), is_turing, 6, {"llvm.nvvm.mma.m16n8k8.row.col.f32.f32"},
       32, sums, 255, 16, 8},
      {"mma_i8", warp, bytes, MMA(4), is_turing, 6, {"llvm.nvvm.mma.m8n8k16.row.col.{bytes}"},
       32, sums, 255, 8, 16},
      {"wgmma_f16", group, both<DType::f16>, WGMMA(16), [](const Target& t) { return t.has_wgmma; }, 6,
       {"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16"}},
      {"wgmma_bf16", group, both<DType::bf16>, WGMMA(16), [](const Target& t) { return t.has_wgmma; }, 6,
       {"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.bf16.bf16"}},
      {"wgmma_i8", group, mixed_bytes, WGMMA(32), [](const Target& t) { return t.has_wgmma && t.has("mixed_wgmma"); }, 6,
       {"wgmma.mma_async.sync.aligned.m64n{columns}k32.s32.{a}.{b}"}},
      {"wgmma_i8", group, like_bytes, WGMMA(32), [](const Target& t) { return t.has_wgmma; }, 6,
       {"wgmma.mma_async.sync.aligned.m64n{columns}k32.s32.{a}.{b}"}},
      {"wgmma_tf32", group, both<DType::f32>, WGMMA(8), [](const Target& t) { return t.allow_tf32 && t.has_wgmma; }, 6,
       {"wgmma.mma_async.sync.aligned.m64n{columns}k8.f32.tf32.tf32"}},
  };
  // clang-format on
  return table;
}

int64_t Layout::size() const {
  int64_t size = 1;
  for (const Digit& digit : elements) size *= digit.extent;
  return size;
}

Index Layout::along(Dim dim, const Index& element, const Index& thread) const {
  const auto inside = [&](const Index& own, const Index& holder) {
    return digits_along(dim, elements, own) + digits_along(dim, threads, holder);
  };
  if (dim != column) return inside(element, thread);
  return inside(element, thread) + element / size() * (inside(-1, -1).constant() + 1);
}

const Instruction* instruction_named(const Target& target, std::string_view name) {
  for (const Instruction& entry : all_instructions()) {
    if (entry.name == name && entry.runs_on(target)) return &entry;
  }
  return nullptr;
}

const Instruction* instruction_for(const Target& target, Instruction::Scope scope, DType a,
                                   DType b) {
  for (const Instruction& entry : all_instructions()) {
    if (entry.scope == scope && entry.multiplies(a, b) && entry.runs_on(target) &&
        entry.largest_unsigned == 255)
      return &entry;
  }
  return nullptr;
}

}  // namespace opsmith
