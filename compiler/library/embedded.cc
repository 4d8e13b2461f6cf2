#include "compiler/library/embedded.h"

#define EMBED(name, path)                                                       \
  asm(".pushsection .rodata\n"                                                  \
      "opsmith_" #name ": .incbin \"" path                                      \
      "\"\n"                                                                    \
      "opsmith_" #name "_end: .popsection");                                    \
  extern "C" __attribute__((visibility("hidden"))) const char opsmith_##name[], \
      opsmith_##name##_end[];                                                   \
  static std::string_view name##_bytes() { return {opsmith_##name, opsmith_##name##_end}; }

EMBED(header, OPSMITH_ABI_HEADER)
EMBED(runtime_x86_64, OPSMITH_PARTS "/runtime-x86_64.o")
EMBED(runtime_aarch64, OPSMITH_PARTS "/runtime-aarch64.o")
EMBED(libc_x86_64, OPSMITH_PARTS "/libc-x86_64.so")
EMBED(libc_aarch64, OPSMITH_PARTS "/libc-aarch64.so")

namespace opsmith {

std::string_view abi_header() { return header_bytes(); }

std::string_view runtime_object(bool aarch64) {
  return aarch64 ? runtime_aarch64_bytes() : runtime_x86_64_bytes();
}

std::string_view c_library_stand_in(bool aarch64) {
  return aarch64 ? libc_aarch64_bytes() : libc_x86_64_bytes();
}

}  // namespace opsmith
