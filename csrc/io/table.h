#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace fastdl {

// Rows of numbers, of any length.
struct Table {
    std::vector<double> values;
    std::vector<int64_t> row_ends;  // into `values`
    std::vector<int32_t> lines;     // of each row, from 1

    // Adds the rows of whitespace-separated text, skipping blank ones. On anything but a finite
    // number, adds nothing and throws a BadFile that names the line.
    void append(std::string_view text, int32_t first_line = 1);
};

}  // namespace fastdl
