#include "compiler/library/link.h"

#include <lld/Common/Driver.h>

#include <mutex>
#include <stdexcept>

LLD_HAS_DRIVER(elf)

namespace opsmith {

void run_linker(const std::vector<std::string>& arguments) {
  std::vector<const char*> words = {"ld.lld"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  // lld keeps its state in globals.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (lld::lldMain(words, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    throw std::runtime_error(llvm::StringRef(messages).trim().str());
}

}  // namespace opsmith
