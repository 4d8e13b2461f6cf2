#pragma once

#include "compiler/lower/cuda_attention_plan.h"
#include "schedules/knobs.h"

// The template for attention as one launch.
namespace opsmith::cuda {

struct AttentionRun {
  // With the axes of the queries, the depth and the columns each fused into one.
  Definition definition;
  Attention attention;
  // For each of its kernels.
  std::vector<std::vector<std::vector<int>>> fused;

  struct Form {
    const Instruction* instruction = nullptr;
    // The default of each knob.
    std::array<int64_t, 5> preferred = {};
  };
  Form portable;
  std::optional<Form> with_producers;
};

// Nothing unless attention starts at kernel `first`, and fits the target.
std::optional<AttentionRun> attention_at(const Definition& definition, int first,
                                         const Target& target);

std::vector<KernelSchedule> schedule_attention(const AttentionRun& run, Knobs& knobs);

}  // namespace opsmith::cuda
