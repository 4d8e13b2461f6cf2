// LLVM calls arc4random, which would be the only reason for the program to need glibc 2.36.
#include <sys/random.h>

#include <cstdint>

extern "C" [[gnu::visibility("hidden")]] uint32_t own_arc4random() __asm__("arc4random");

uint32_t own_arc4random() {
  // LLVM only names temporary files with it, and tries again if one exists.
  uint32_t value = 0;
  return getrandom(&value, sizeof value, 0) == sizeof value ? value : 0;
}
