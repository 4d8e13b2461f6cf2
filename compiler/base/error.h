#pragma once

#include <stdexcept>

namespace opsmith {

// The user's input is at fault (exit status 2). The message names the cause and the place.
// Any other exception means that the work failed (exit status 1).
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace opsmith
