#pragma once

#include "store/log.h"

namespace opsmith {

// The dashboard of the selected records, as one HTML file that needs nothing else. Of a job it
// shows the tasks that have a selected trial; with an empty filter, everything.
std::string report_page(LogSource& source, const v1::Filter& filter);

}  // namespace opsmith
