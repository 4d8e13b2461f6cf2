#include "worker/child_process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <system_error>

#include "store/text.h"
#include "worker/wire.h"

namespace opsmith {
namespace {

// A child that stops in the middle of a frame must not hold the daemon.
constexpr timeval kFrameLimit = {.tv_sec = 3};
constexpr off_t kLastWordsBytes = 600;

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command)
    : output_(memfd_create("opsmith-child", MFD_CLOEXEC)) {
  int ends[2];
  if (output_.get() < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start the measuring process");
  }
  socket_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  setsockopt(socket(), SOL_SOCKET, SO_RCVTIMEO, &kFrameLimit, sizeof kFrameLimit);
  setsockopt(socket(), SOL_SOCKET, SO_SNDTIMEO, &kFrameLimit, sizeof kFrameLimit);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output_.get(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, theirs.get(), kChildSocket);
  posix_spawn_file_actions_addclosefrom_np(&files, kChildSocket + 1);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  sigaddset(&blocked, SIGTERM);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  // Process lists show the program by the name that it was started under.
  std::vector<char*> arguments = {program_invocation_name};
  for (size_t at = 1; at < command.size(); ++at) {
    arguments.push_back(const_cast<char*>(command[at].c_str()));
  }
  arguments.push_back(nullptr);
  const int error =
      posix_spawn(&id_, command.front().c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "cannot start " + command.front());
  }
}

ChildProcess::~ChildProcess() {
  if (id_ != 0) end();
}

int64_t ChildProcess::resident_bytes() const {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", id_)) >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

std::string ChildProcess::end() {
  kill(id_, SIGKILL);
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
  std::string words(kLastWordsBytes, '\0');
  const off_t from = std::max<off_t>(0, lseek(output_.get(), 0, SEEK_END) - kLastWordsBytes);
  words.resize(std::max<ssize_t>(0, pread(output_.get(), words.data(), words.size(), from)));
  words.erase(words.find_last_not_of(" \n") + 1);
  const std::string cause = WIFSIGNALED(status)
                                ? strsignal(WTERMSIG(status))
                                : fmt::format("exit status {}", WEXITSTATUS(status));
  return words.empty() ? cause : cause + ": " + valid_utf8(words);
}

}  // namespace opsmith
