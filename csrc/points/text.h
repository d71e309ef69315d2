// Text with one point on each line, as scanners, NumPy and spreadsheets write it.
#pragma once

#include <optional>
#include <string>

#include "io/table.h"

namespace fastdl::points {

// Turns files into packed records: three doubles, and then the other values, as bytes for as long as all of them
// fit one, and else as doubles. In the text, they are separated by white space, commas or semicolons.
class TextReader {
public:
    // Every line must have `width` values, or if that is 0, as many as the first. `total_size` is that of all files.
    TextReader(int width, size_t total_size) : width_(width), total_size_(total_size) {}

    // `label` is added to each line's values. Throws BadFile, naming a line that is bad.
    void read(const std::string& path, std::optional<double> label);
    int width() const { return width_; }
    bool has_bytes() const { return has_bytes_; }

    std::vector<uint8_t> records;

private:
    // Whole lines, the last with its ending.
    void parse(const char* text, const char* end);
    void parse_unusual(std::string line);
    void check_width(size_t found);
    void pack(std::optional<double> label);
    void widen_records(size_t others);

    int width_;
    size_t total_size_, parsed_size_ = 0;
    int32_t line_ = 0;
    bool has_bytes_ = true;
    std::vector<double> values_;  // of the piece in hand, which stays in the cache
    size_t value_count_ = 0;
};

}  // namespace fastdl::points
