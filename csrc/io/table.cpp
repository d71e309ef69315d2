#include "io/table.h"

#include <charconv>
#include <cmath>
#include <string>

#include "io/file.h"

namespace fastdl {
namespace {

constexpr std::string_view BOM = "\xef\xbb\xbf", NO_BREAK_SPACE = "\xc2\xa0";

bool starts_with(std::string_view text, std::string_view prefix) { return text.substr(0, prefix.size()) == prefix; }

// The length of the space that `text` starts with. A BOM can be mid-file where files were joined.
size_t space_length(std::string_view text) {
    if (text[0] == ' ' || text[0] == '\t') return 1;
    if (text[0] > 0 && text[0] < 127) return 0;
    return starts_with(text, BOM) ? BOM.size() : starts_with(text, NO_BREAK_SPACE) ? NO_BREAK_SPACE.size() : 0;
}

bool ends_line(char c) { return c == '\n' || c == '\r'; }

std::string why_not_a_number(std::string_view word) {
    if (starts_with(word, "\xff\xfe") || starts_with(word, "\xfe\xff") || word.find('\0') != word.npos)
        return "the text is UTF-16 or binary; save it as UTF-8";
    std::string shown(word.substr(0, 40));
    for (char& c : shown)
        if ((unsigned char)c < ' ') c = '?';
    const bool separators = word.find_first_of(",;") != word.npos;
    return "'" + shown + "' is not a finite number" +
           (separators ? " (separate values by spaces, and write decimals with a point)" : "");
}

}  // namespace

void Table::append(std::string_view text, int32_t first_line) {
    const size_t old_values = values.size(), old_rows = lines.size();
    int32_t line = first_line;
    const auto end_row = [&] {
        if (int64_t(values.size()) == (row_ends.empty() ? 0 : row_ends.back())) return;
        row_ends.push_back(int64_t(values.size()));
        lines.push_back(line);
    };

    while (!text.empty()) {
        if (ends_line(text[0])) {
            end_row();
            ++line;
            text.remove_prefix(starts_with(text, "\r\n") ? 2 : 1);
        } else if (const size_t space = space_length(text)) {
            text.remove_prefix(space);
        } else {
            size_t length = 1;
            while (length < text.size() && !ends_line(text[length]) && !space_length(text.substr(length))) ++length;
            const char* end = text.data() + length;
            double value;
            const auto parsed = std::from_chars(text.data() + (text[0] == '+'), end, value);
            if (parsed.ec != std::errc() || parsed.ptr != end || !std::isfinite(value)) {
                values.resize(old_values), row_ends.resize(old_rows), lines.resize(old_rows);
                throw BadFile("line " + std::to_string(line) + ": " + why_not_a_number(text.substr(0, length)));
            }
            values.push_back(value);
            text.remove_prefix(length);
        }
    }
    end_row();
}

}  // namespace fastdl
