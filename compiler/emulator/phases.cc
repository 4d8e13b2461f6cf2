#include "compiler/emulator/phases.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace opsmith::emulation {
namespace {

using Lanes = std::span<const Slots>;

constexpr int64_t kChunk = sizeof(Piece::data);

std::byte* pointer(uint64_t slot) { return std::bit_cast<std::byte*>(slot); }

PhaseBarrier& barrier_at(Grid& grid, uint64_t address) {
  const auto found = grid.phase_barriers().find(pointer(address));
  if (found == grid.phase_barriers().end()) grid.fail("a phase barrier is not initialised");
  return found->second;
}

void start_phases(Grid& grid, Lanes lanes) {
  const auto count = static_cast<int32_t>(lanes[0][1]);
  grid.check_access(pointer(lanes[0][0]), 8, 8, true);
  grid.note_store(pointer(lanes[0][0]));
  grid.phase_barriers()[pointer(lanes[0][0])] = {.arrivals = count, .missing = count};
}

void account(Grid& grid, PhaseBarrier& barrier, int arrivals, int64_t bytes) {
  barrier.missing -= arrivals;
  barrier.missing_bytes += bytes;
  if (barrier.missing < 0) grid.fail("a phase has too many arrivals");
  if (barrier.missing != 0 || barrier.missing_bytes != 0) return;
  barrier.missing = barrier.arrivals;
  barrier.parity ^= 1;
  std::ranges::move(std::exchange(barrier.in_flight, {}), std::back_inserter(barrier.complete));
}

// Those who wait for the phase go first, so that a slot is filled again as early as it may be.
void arrive(Grid& grid, Lanes lanes) {
  PhaseBarrier& barrier = barrier_at(grid, lanes[0][0]);
  const uint32_t parity = barrier.parity;
  account(grid, barrier, 1, 0);
  if (barrier.parity != parity)
    grid.wait_until([has_paused = false]() mutable { return std::exchange(has_paused, true); });
}

void arrive_expecting(Grid& grid, Lanes lanes) {
  account(grid, barrier_at(grid, lanes[0][0]), 1, static_cast<int32_t>(lanes[0][1]));
}

// The thread keeps an empty piece, since it still has to wait for the copies before it ends.
void arrive_after_copies(Grid& grid, Lanes lanes) {
  PhaseBarrier& barrier = barrier_at(grid, lanes[0][0]);
  for (std::vector<Piece>& group : grid.copies()) {
    for (const Piece& piece : std::exchange(group, {Piece{grid.shared_memory()}})) {
      if (piece.size != 0) barrier.in_flight.push_back({piece, true});
    }
  }
  account(grid, barrier, 1, 0);
}

// Copies land as late as they may: when the first thread sees that their phase is over.
void await_phase(Grid& grid, Lanes lanes) {
  PhaseBarrier& barrier = barrier_at(grid, lanes[0][0]);
  const auto parity = static_cast<uint32_t>(lanes[0][1]);
  grid.wait_until([&] { return barrier.parity != parity; });
  for (const auto& [piece, by_thread] : std::exchange(barrier.complete, {})) {
    std::memcpy(piece.place, piece.data, piece.size);
    if (by_thread) grid.note_store(piece.place);
  }
  lanes[0][0] = 1;
}

// To nearest, ties to even.
void round_to_tf32(Piece& piece) {
  for (size_t at = 0; at < piece.size; at += sizeof(float)) {
    uint32_t bits = 0;
    std::memcpy(&bits, piece.data + at, sizeof bits);
    if (std::isfinite(std::bit_cast<float>(bits)))
      bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fff;
    std::memcpy(piece.data + at, &bits, sizeof bits);
  }
}

// The arguments are the destination, the map, three coordinates and the barrier.
void copy_box(Grid& grid, Lanes lanes) {
  const uint64_t* slots = lanes[0];
  const auto& [map, start] = *std::bit_cast<const MappedTensor*>(slots[1]);
  const auto coordinate = [&](int dim) -> int64_t { return static_cast<int32_t>(slots[2 + dim]); };
  const int64_t bytes = map.box_rows * TensorMap::kBoxRowBytes;
  PhaseBarrier& barrier = barrier_at(grid, slots[5]);
  grid.check_published(pointer(slots[5]));
  // The swizzle repeats every eight rows.
  grid.check_access(pointer(slots[0]), bytes, 8 * TensorMap::kBoxRowBytes, true);
  grid.check_access(start + coordinate(0) * map.element_bytes, kChunk, kChunk, false);
  for (int64_t offset = 0; offset < bytes; offset += kChunk) {
    Piece piece{pointer(slots[0]) + (offset ^ (offset >> 7 & 7) << 4), kChunk};
    const int64_t row = coordinate(1) + offset / TensorMap::kBoxRowBytes;
    const int64_t along = coordinate(0) * map.element_bytes + offset % TensorMap::kBoxRowBytes;
    const int64_t inside = std::min(kChunk, map.extents[0] * map.element_bytes - along);
    if (inside > 0 && row < map.extents[1] && coordinate(2) < map.extents[2]) {
      std::copy_n(start + coordinate(2) * map.strides[1] + row * map.strides[0] + along, inside,
                  piece.data);
    }
    if (map.element_bytes == sizeof(float)) round_to_tf32(piece);
    std::fill_n(piece.place, kChunk, Grid::kPoison);
    barrier.in_flight.push_back({piece, false});
  }
  account(grid, barrier, 0, -bytes);
}

}  // namespace

Models phase_models() {
  constexpr auto kThread = Operation::Scope::thread;
  return {
      {"mbarrier.init.shared::cta.b64", {kThread, start_phases}},
      {"mbarrier.arrive.shared::cta.b64", {kThread, arrive}},
      {"mbarrier.arrive.expect_tx.shared::cta.b64", {kThread, arrive_expecting}},
      {"cp.async.mbarrier.arrive.noinc.shared::cta.b64", {kThread, arrive_after_copies}},
      {"mbarrier.try_wait.parity.shared::cta.b64", {kThread, await_phase}},
      {"cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes",
       {kThread, copy_box}},
  };
}

}  // namespace opsmith::emulation
