#pragma once

#include <string>
#include <vector>

namespace opsmith {

using Row = std::vector<std::string>;

// Prints the rows, of which the first is the heading, in aligned columns. A column whose heading
// starts with '>' is aligned right.
void print_table(std::vector<Row> rows);

// Such as "12.3 us" or "4.56 ms"; "-" for 0, which stands for no time.
std::string readable_time(double time_us);

// On one line, with no control characters.
std::string one_line(std::string text);

}  // namespace opsmith
