#pragma once

#include <stdexcept>

namespace opsmith {

// The log could not be written, as when its disk is full. It is as it was before.
class WriteError : public std::runtime_error {
  using runtime_error::runtime_error;
};

}  // namespace opsmith
