#pragma once

namespace opsmith {

// From now on the first SIGINT or SIGTERM only makes `is_interrupted` true; a second one kills.
void catch_interrupts();
bool is_interrupted();

}  // namespace opsmith
