#pragma once

#include <string_view>

// Puts a file into the program, as `name_bytes()`. The build must make the object depend on it.
#define EMBED(name, path)                                                       \
  asm(".pushsection .rodata\n"                                                  \
      "opsmith_" #name ": .incbin \"" path                                      \
      "\"\n"                                                                    \
      "opsmith_" #name "_end: .popsection");                                    \
  extern "C" __attribute__((visibility("hidden"))) const char opsmith_##name[], \
      opsmith_##name##_end[];                                                   \
  static std::string_view name##_bytes() { return {opsmith_##name, opsmith_##name##_end}; }
