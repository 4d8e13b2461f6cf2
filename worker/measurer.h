#pragma once

#include <functional>
#include <memory>

#include "compiler/execute/device.h"
#include "opsmith/v1/work.pb.h"
#include "store/status.h"

namespace opsmith {

// A lease fails with this status.
class LeaseFailure : public std::runtime_error {
 public:
  LeaseFailure(const char* status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  const char* status() const { return status_; }

 private:
  const char* status_;
};

// Calls `step`, and gives what it throws a status.
template <typename Step>
auto attempt(const char* failure, const Step& step) {
  try {
    return step();
  } catch (const LeaseFailure&) {
    throw;
  } catch (const DeviceFault& fault) {
    throw LeaseFailure(status::kDeviceFault, fault.what());
  } catch (const std::exception& error) {
    throw LeaseFailure(failure, error.what());
  }
}

// What a worker's child does with a lease. It is the seam at which tests inject faults. Any step
// may throw, crash or hang.
class Measurer {
 public:
  // A lease with its code compiled. Both steps are called once, in order, on the main thread.
  struct Compiled {
    // Makes the task's inputs and expected outputs, if they are not at hand.
    std::function<void()> prepare;
    // Verifies and times.
    std::function<v1::Result()> run;
  };
  struct Machine {
    // The target, device, threads and limits.
    v1::Hello hello;
    // How many threads can compile at once.
    int cores = 1;
    // Negative for a CPU.
    int gpu = -1;
  };

  virtual ~Measurer() = default;
  virtual Machine machine() const = 0;
  // Called from several threads at once.
  virtual Compiled compile(const v1::Lease& lease) = 0;
};

// Measures on "cpu" or "cuda:N". Throws if there is no such device.
std::unique_ptr<Measurer> make_device_measurer(const std::string& device);

}  // namespace opsmith
