#include <nlohmann/json.hpp>

#include "compiler/base/error.h"
#include "compiler/schedule/schedule.h"

namespace opsmith {

// Logs keep this form: fields may be added, with defaults that keep the old meaning.
NLOHMANN_JSON_SERIALIZE_ENUM(LoopKind, {{LoopKind::serial, "serial"},
                                        {LoopKind::parallel, "parallel"},
                                        {LoopKind::thread, "thread"},
                                        {LoopKind::unroll, "unroll"},
                                        {LoopKind::vector, "vector"}})

void to_json(nlohmann::json& json, const Loop& loop) {
  json = {loop.axis, loop.extent, loop.stride, loop.kind};
}

void from_json(const nlohmann::json& json, Loop& loop) {
  loop = {json.at(0), json.at(1), json.at(2), json.at(3)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Stage, operand, depth, buffers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelSchedule, loops, stages, instruction, fused,
                                                prefetch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Schedule, winograd_tile, split_k, unsigned_factor,
                                                shared_block, kernels)

std::string to_json(const Schedule& schedule) { return nlohmann::json(schedule).dump(); }

Schedule parse_schedule(std::string_view json) {
  try {
    return nlohmann::json::parse(json).get<Schedule>();
  } catch (const nlohmann::json::exception& error) {
    throw InputError(std::string("malformed schedule: ") + error.what());
  }
}

}  // namespace opsmith
