#pragma once

#include <string_view>

// Files that the build put inside this program, so that making a library needs no toolchain.
namespace opsmith {

// include/opsmith/library.h
std::string_view abi_header();
// compiler/runtime and this folder's C, as one object file.
std::string_view runtime_object(bool aarch64);
// An empty shared library. Linking with it makes a library depend on the machine's libc.so.6.
std::string_view c_library_stand_in(bool aarch64);

}  // namespace opsmith
