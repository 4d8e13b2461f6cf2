#include "worker/version.h"

namespace opsmith {

const char* version() { return OPSMITH_VERSION; }

}  // namespace opsmith
