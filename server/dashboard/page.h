#pragma once

#include <string>
#include <string_view>

namespace opsmith {

// The dashboard as one HTML file, whose policy lets only its own script and style run. It shows
// `documents`, a JSON object of documents by path. With none, it asks its server for them.
std::string dashboard_page(std::string_view documents = "null");

}  // namespace opsmith
