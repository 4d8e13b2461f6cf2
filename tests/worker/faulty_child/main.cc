// A worker's child that does what each lease's task says, and reports its process id as the time.
// Its argument is "cpu", "gpu", or anything else for a device that is missing.

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "store/status.h"
#include "worker/child.h"

namespace opsmith {
namespace {

class FaultyMeasurer : public Measurer {
 public:
  explicit FaultyMeasurer(const std::string& device) : gpu_(device == "gpu") {
    if (!gpu_ && device != "cpu") throw std::runtime_error("there is no " + device);
  }

  Machine machine() const override { return {.cores = 6, .gpu = gpu_ ? 0 : -1}; }

  Compiled compile(const v1::Lease& lease) override {
    const std::string& act = lease.task();
    // Long enough for neighbours to be compiling when one of them crashes.
    usleep(5000);
    if (act == "abort the compiler") {
      std::fputs("LLVM ERROR: cannot select\n", stderr);
      std::abort();
    }
    if (act == "hang the compiler") pause();
    if (act == "refuse") throw LeaseFailure(status::kCompileError, "bad \xFF bytes");
    return {[] {}, [act] { return run(act); }};
  }

 private:
  static v1::Result run(const std::string& act) {
    if (act == "crash") raise(SIGSEGV);
    if (act == "hang") pause();
    if (act == "hoard") {
      mmap(nullptr, 300 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
           -1, 0);
      pause();
    }
    if (act == "fault") throw LeaseFailure(status::kDeviceFault, "illegal address");
    if (act == "interrupt") kill(getpid(), SIGINT);
    v1::Result result;
    result.add_times_us(getpid());
    return result;
  }

  bool gpu_;
};

}  // namespace
}  // namespace opsmith

int main(int, char** argv) {
  opsmith::run_child([&] { return std::make_unique<opsmith::FaultyMeasurer>(argv[1]); });
}
