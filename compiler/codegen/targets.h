#pragma once

#include <string_view>

#include "compiler/ir/target.h"

namespace opsmith {

// Takes "cpu" (this machine), "cpu:NAME" or "cuda:sm_NN". Plain "cuda" needs a device, so the
// caller resolves it first. Throws InputError.
Target parse_target(std::string_view name, int threads = 1);

// The target for a GPU of sm_75 or later: its own generation, or if that is unknown, the latest
// before it whose shared memory it has.
Target gpu_target(int generation, int64_t shared_bytes);

// Takes away what a GPU or its driver cannot load: Hopper's warp-group instructions, or only those
// for signed bytes by unsigned ones.
void keep_loadable(Target& target, bool has_wgmma, bool has_mixed_wgmma);
void keep_loadable(Target& target, const Target& device);

// The generation that a CUDA target's PTX names, as 90 for sm_90.
int ptx_generation(const Target& target);

// The instruction set extensions that code for a CPU target may use and this machine lacks, such as
// "avx512f, avx512vl". Empty if that code can run here.
std::string missing_host_features(const Target& target);

}  // namespace opsmith
