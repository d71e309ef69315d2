#include "points/text.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "io/file.h"

namespace fastdl::points {
namespace {

constexpr size_t PIECE = 256 << 10;  // also the longest line
constexpr size_t MAX_FILE_SIZE = size_t(64) << 30;
constexpr size_t LEAST_WIDTH = 7, COORD_SIZE = 3 * sizeof(double);
constexpr int PLAIN_DIGITS = 15, PLAIN_WIDTH = 32;
constexpr double POWERS[PLAIN_DIGITS + 1] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

bool is_digit(char c) { return unsigned(c - '0') < 10; }
bool ends_line(char c) { return c == '\n' || c == '\r'; }
bool is_blank(char c) { return c == ' ' || c == '\t'; }

// Returns the end of a number such as -12.345, or null for anything else. Its digits and the power of ten are both
// exact as doubles, so their quotient is correctly rounded.
const char* read_plain_number(const char* text, double& value) {
    const bool negative = *text == '-';
    const char* const start = text += negative;
    uint64_t digits = 0;
    for (; is_digit(*text); ++text) digits = 10 * digits + (*text - '0');
    const ptrdiff_t whole = text - start;
    ptrdiff_t decimals = 0;
    if (*text == '.')
        for (++text; is_digit(*text); ++text, ++decimals) digits = 10 * digits + (*text - '0');
    if (!whole || whole + decimals > PLAIN_DIGITS) return nullptr;
    value = double(negative ? -int64_t(digits) : int64_t(digits)) / POWERS[decimals];
    return text;
}

// Returns the end of a line of plain numbers with one and the same separator, or null for any other line.
const char* read_plain_line(const char* text, double* row, int& count) {
    char separator = 0;
    for (count = 0; count < PLAIN_WIDTH && (text = read_plain_number(text, row[count++])); ++text) {
        if (ends_line(*text)) return text;
        if (!separator && (is_blank(*text) || *text == ',' || *text == ';')) separator = *text;
        if (!separator || *text != separator) break;
        if (ends_line(text[1])) return text + 1;
    }
    return nullptr;
}

// Turns a spreadsheet's separators into spaces. Returns how many fields they made, or 0 if there are none.
size_t separate_fields(std::string& line) {
    // Beside a semicolon or a tab, a comma can only be a decimal comma, and is left to be refused.
    const char separator = line.find(';') != line.npos ? ';' : line.find('\t') != line.npos ? '\t' : ',';
    line.erase(line.find_last_not_of({' ', '\t', separator}) + 1);
    const size_t separators = std::count(line.begin(), line.end(), separator);
    std::replace(line.begin(), line.end(), separator, ' ');
    return separators ? separators + 1 : 0;
}

// A row whose first cell is a spreadsheet's error, such as #N/A or #VALUE!, is no comment: it would lose a point.
bool is_comment(std::string_view line) {
    if (line.rfind("\xef\xbb\xbf", 0) == 0) line.remove_prefix(3);
    if (line.rfind("#", 0) != 0) return false;
    const std::string_view cell = line.substr(0, line.find_first_of(" \t,;"));
    const bool in_capitals = cell.size() > 2 && std::none_of(cell.begin(), cell.end(), [](char c) { return c >= 'a' && c <= 'z'; });
    const bool is_error = in_capitals && cell[1] >= 'A' && cell[1] <= 'Z';
    return !is_error || std::none_of(line.begin() + cell.size(), line.end(), is_digit);
}

void reserve(std::vector<uint8_t>& bytes, double size) {
    bytes.reserve(size_t(size));
#ifdef MADV_HUGEPAGE
    // Faulting in small pages would be a large part of the whole conversion.
    const uintptr_t huge = 2 << 20, start = uintptr_t(bytes.data()), first = start + -start % huge;
    if (first < start + bytes.capacity()) madvise(reinterpret_cast<void*>(first), (start + bytes.capacity() - first) / huge * huge, MADV_HUGEPAGE);
#endif
}

}  // namespace

void TextReader::read(const std::string& path, std::optional<double> label) {
    const File file(path, MAX_FILE_SIZE);
    std::string text(std::min(PIECE, file.size()) + 1, 0);
    values_.resize(std::max(values_.size(), text.size() / 2 + PLAIN_WIDTH));  // a value takes two bytes or more
    line_ = 0;
    for (size_t done = 0; done < file.size();) {
        size_t length = std::min(PIECE, file.size() - done);
        file.read(done, length, text.data());
        if (done + length == file.size()) {
            text[length++] = '\n';
        } else {
            if (text[length - 1] == '\r') --length;  // its line feed may be in the next piece
            while (length && !ends_line(text[length - 1])) --length;
            if (!length) throw BadFile("line " + std::to_string(line_ + 1) + " is longer than the limit of 256 KiB");
        }
        parse(text.data(), text.data() + length);
        done += length, parsed_size_ += length;
        if (value_count_) pack(label);
    }
}

void TextReader::parse(const char* text, const char* end) {
    while (text < end) {
        ++line_;
        int count;
        const char* stop = read_plain_line(text, values_.data() + value_count_, count);
        if (stop) {
            check_width(count);
            value_count_ += count;
        } else {
            stop = std::find_if(text, end, ends_line);
            parse_unusual({text, stop});
        }
        text = stop + 1 + (stop[0] == '\r' && stop + 1 < end && stop[1] == '\n');
    }
}

void TextReader::parse_unusual(std::string line) {
    if (is_comment(line)) return;
    // Area 5 of S3DIS has one control byte in place of a space. A NUL after every digit is UTF-16, and a run is damage.
    if (std::count(line.begin(), line.end(), '\0') < 2)
        for (size_t i = 1; i + 1 < line.size(); ++i)
            if ((unsigned char)line[i] < ' ' && line[i] != '\t' && is_digit(line[i - 1]) && is_digit(line[i + 1])) line[i] = ' ';
    std::replace(line.begin(), line.end(), '"', ' ');
    const size_t fields = separate_fields(line);

    Table table;
    try {
        table.append(line, line_);
    } catch (const BadFile& bad) {
        if (line_ > 1 || line.find('\0') != line.npos) throw;
        throw BadFile(bad.what() + std::string("; if the line is a header, start it with '# '"));
    }
    if (table.values.empty()) return;
    if (fields && fields != table.values.size())
        throw BadFile("line " + std::to_string(line_) + ": a field is empty or holds several numbers (write decimals with a point)");
    check_width(table.values.size());
    std::copy(table.values.begin(), table.values.end(), values_.data() + value_count_);
    value_count_ += table.values.size();
}

void TextReader::check_width(size_t found) {
    if (!width_ && found >= LEAST_WIDTH) width_ = int(found);
    if (found == size_t(width_)) return;
    throw BadFile("line " + std::to_string(line_) + " has " + std::to_string(found) + " values, not " +
                  (width_ ? std::to_string(width_) : "x, y, z, r, g, b and label"));
}

void TextReader::pack(std::optional<double> label) {
    const size_t width = width_, rows = std::exchange(value_count_, 0) / width, others = width - 3 + bool(label);
    const auto fill = [&](auto element) {
        const size_t start = records.size(), end = start + rows * (COORD_SIZE + others * sizeof element);
        // Going by the text so far, since doubling would copy the records and touch twice their memory.
        if (end > records.capacity()) reserve(records, end * std::max(1.25, 1.125 * double(total_size_) / double(parsed_size_)));
        records.resize(end);
        uint8_t* out = records.data() + start;
        bool exact = true;
        const auto put = [&](double value) {
            const auto stored = sizeof element > 1 ? decltype(element)(value) : decltype(element)(value >= 0 && value < 256 ? value : 0);
            std::memcpy(out, &stored, sizeof stored);
            out += sizeof stored, exact &= stored == value;
        };
        for (const double *row = values_.data(), *const last = row + rows * width; row != last; row += width) {
            std::memcpy(out, row, COORD_SIZE);
            out += COORD_SIZE;
            for (size_t c = 3; c < width; ++c) put(row[c]);
            if (label) put(*label);
        }
        if (!exact) records.resize(start);
        return exact;
    };
    if (has_bytes_ && fill(uint8_t())) return;
    if (has_bytes_) widen_records(others);
    fill(double());
}

void TextReader::widen_records(size_t others) {
    std::vector<uint8_t> wide(records.size() / (COORD_SIZE + others) * (COORD_SIZE + others * sizeof(double)));
    uint8_t* out = wide.data();
    for (auto in = records.begin(); in != records.end();) {
        out = std::copy_n(in, COORD_SIZE, out), in += COORD_SIZE;
        for (size_t c = 0; c < others; ++c, out += sizeof(double)) {
            const double value = *in++;
            std::memcpy(out, &value, sizeof value);
        }
    }
    records.swap(wide);
    has_bytes_ = false;
}

}  // namespace fastdl::points
