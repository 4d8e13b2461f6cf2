#pragma once

// What a trial's status can be. These words are in the log and on the wire.
namespace opsmith::status {

constexpr const char* kOk = "ok";
constexpr const char* kCompileError = "compile_error";
constexpr const char* kRunError = "run_error";
constexpr const char* kWrongResult = "wrong_result";
constexpr const char* kBaselineError = "baseline_error";
constexpr const char* kCrash = "crash";
constexpr const char* kTimeout = "timeout";
constexpr const char* kOutOfMemory = "out_of_memory";
constexpr const char* kDeviceFault = "device_fault";
constexpr const char* kInvalidTime = "invalid_time";
constexpr const char* kWorkerLost = "worker_lost";
// Never logged: it is about the job's target, not about a candidate.
constexpr const char* kUnsupported = "unsupported";

}  // namespace opsmith::status
