#pragma once

// The Calls of the CUDA dialect: their names, addresses and immediates.
namespace opsmith::cuda_call {

// A kernel takes at most this many pointers and dimensions, 4 KB. A routine with more reads those
// from this one on from its first parameter, an i64 table.
constexpr int kMostParameters = 512;
// {entry of such a table, start of a buffer}. Writes the second address at the first.
constexpr const char* kStoreAddress = "store_address";

// From sm_90 on, the runtime may start a kernel while earlier ones still run, to hide the launch.
// Every kernel has this before it touches global memory, other than what was prepared at load.
constexpr const char* kAwaitInputs = "await_inputs";

// Waits for every thread of the block; or with {}, {n} for its first n, which are whole warps.
constexpr const char* kBarrier = "barrier";

// {shared, global}, {bytes, whether to keep them in L1}. Starts a copy of 4, 8 or 16 aligned bytes,
// or of zeros where the bounds fail.
constexpr const char* kCopyAsync = "copy_async";
// Closes the thread's current group of copies.
constexpr const char* kCommitCopies = "commit_copies";
// {}, {n}. Waits until at most the thread's n latest groups are unfinished.
constexpr const char* kWaitCopies = "wait_copies";

// {to, from}, {mask}. Takes a 32-bit register from the lane whose number differs in `mask`.
constexpr const char* kShuffleXor = "shuffle_xor";

// {i32 registers, shared}, {count, transposed}. Loads `count` matrices of 8 rows of 16 bytes, a
// register each. Lane 8i + r gives the address of row r of matrix i.
constexpr const char* kLoadMatrices = "load_matrices";
// {sums, a, b}, {a's DType, b's DType}. The warp runs the target's Instruction for those types, on
// registers in its layouts.
constexpr const char* kMultiplyMatrices = "mma";

// The rest are sm_90a's, for groups of four warps, whose products run in the background.
// {accumulators, a, b}, {a's DType, b's DType, n, a's panel bytes, b's panel bytes}. Starts to add
// the product of a (64 rows) and b (n rows), both 32 bytes deep and in swizzled shared memory.
// Panel bytes are 0 for an operand whose rows run along the reduction, and otherwise the distance
// between runs of 64 elements.
constexpr const char* kMultiplyInGroups = "wgmma";
// The same for 16-bit factors, with a in four registers, as a warp's instruction would have its 16
// rows. a's panel bytes are 0.
constexpr const char* kMultiplyFromRegisters = "wgmma_from_registers";
// {registers}, {32-bit words}. Keeps what writes them before this point, and what reads them after
// it. The compiler does not know that products go on in the background.
constexpr const char* kPinRegisters = "pin_registers";
// {f32 register}. Groups would truncate their factors, which biases every sum.
constexpr const char* kRoundToTf32 = "round_to_tf32";
// Shows later products and boxes the writes to shared memory that the thread has made or awaited.
constexpr const char* kPublishTiles = "publish_tiles";
// These two go before and after a batch of products.
constexpr const char* kBeginProducts = "begin_products";
constexpr const char* kCommitProducts = "commit_products";
// {}, {n}. Waits until at most the n latest batches are unfinished.
constexpr const char* kWaitProducts = "wait_products";
// {}, {n}. A group lowers or raises its threads' registers to n.
constexpr const char* kGiveRegisters = "give_registers";
constexpr const char* kTakeRegisters = "take_registers";

// A phase barrier is an i64 in shared memory. A phase ends when it has all its arrivals, and all
// the bytes that they announced.
// {barrier}, {arrivals in each phase}.
constexpr const char* kStartPhases = "start_phases";
// {barrier}. The second takes effect when the thread's asynchronous copies have landed.
constexpr const char* kArrive = "arrive";
constexpr const char* kArriveAfterCopies = "arrive_after_copies";
// {barrier}, {bytes}.
constexpr const char* kArriveExpecting = "arrive_expecting";
// {barrier}. Waits for the end of the present or the last phase: the even one if the bounds hold,
// else the odd one. A new barrier has just ended phase -1.
constexpr const char* kAwaitPhase = "await_phase";
// {shared, global, barrier, two i32 registers}, {the variables of a column and a row, their
// extents, the box's rows}. The global address is a matrix's element at those variables, which are
// 0 here. Starts to copy the box at the registers' column and row, swizzled, with zeros outside the
// matrix. The barrier counts its bytes. See cuda_tensor_map.h.
constexpr const char* kCopyBox = "copy_box";

}  // namespace opsmith::cuda_call
