#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "compiler/base/temporary_folder.h"

namespace opsmith {

struct Outcome {
  // The exit status, or 128 plus the signal that ended it.
  int status = 0;
  std::string out;
  std::string err;
};

// A program running in a process group of its own, which is killed when this object goes.
class Process {
 public:
  // It runs in `folder`, which is also its temporary folder, with `environment` ("NAME=VALUE")
  // added to this process's, and without OPSMITH_SERVER.
  Process(const std::vector<std::string>& command, const std::filesystem::path& folder,
          const std::vector<std::string>& environment = {});
  ~Process();

  pid_t id() const { return id_; }
  // What it has printed to standard error so far.
  std::string err() const;
  Outcome wait();

 private:
  TemporaryFolder captured_;
  pid_t id_ = 0;
};

// Polls until the condition holds. Throws after two minutes.
void wait_until(const std::function<bool()>& condition);

}  // namespace opsmith
