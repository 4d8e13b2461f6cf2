#pragma once

#include <string>

namespace opsmith {

// Events in the life of a daemon, for whoever runs it. They are dropped unless they were turned on.
void notice(const std::string& event);
// To standard error, with the time.
void turn_on_notices();

}  // namespace opsmith
