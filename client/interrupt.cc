#include "client/interrupt.h"

#include <atomic>
#include <csignal>

namespace opsmith {
namespace {

std::atomic<bool> interrupted = false;

void on_signal(int) {
  interrupted = true;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
}

}  // namespace

void catch_interrupts() {
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
}

bool is_interrupted() { return interrupted; }

}  // namespace opsmith
