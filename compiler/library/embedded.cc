#include "compiler/library/embedded.h"

#include "compiler/base/embed.h"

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
