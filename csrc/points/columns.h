// A table of numbers with any strides and element type, read where it lies.
#pragma once

#include <algorithm>
#include <cstring>

#include "points/block.h"

namespace fastdl::points {

enum class Number { F64, F32, U8, U16, I16, I32, I64 };

struct Columns {
    const char* data = nullptr;
    Number number = Number::F64;
    size_t rows = 0;
    int width = 0;
    ptrdiff_t row_stride = 0, column_stride = 0;

    bool is_real() const { return number == Number::F64 || number == Number::F32; }

    // Calls put(i, c, value) for each of the rows, and each c below COUNT, with the value in column `first + c`.
    template <int COUNT, class Put>
    void read(Rows which, int first, Put put) const {
        switch (number) {
            case Number::F64: return read_as<double, COUNT>(which, first, put);
            case Number::F32: return read_as<float, COUNT>(which, first, put);
            case Number::U8: return read_as<uint8_t, COUNT>(which, first, put);
            case Number::U16: return read_as<uint16_t, COUNT>(which, first, put);
            case Number::I16: return read_as<int16_t, COUNT>(which, first, put);
            case Number::I32: return read_as<int32_t, COUNT>(which, first, put);
            case Number::I64: return read_as<int64_t, COUNT>(which, first, put);
        }
    }

    // The first three columns.
    void load(Rows which, Block& block) const {
        block.count = which.count;
        read<3>(which, 0, [&block](int i, int c, auto value) { block.axis[c][i] = double(value); });
    }

private:
    template <class T, int COUNT, class Put>
    void read_as(Rows which, int first, Put put) const {
        const ptrdiff_t down = row_stride, across = column_stride;
        const char* const start = data + first * across;
        const auto read_row = [&](int i, size_t row) {
            for (int c = 0; c < COUNT; ++c) {
                T value;
                std::memcpy(&value, start + ptrdiff_t(row) * down + c * across, sizeof value);
                put(i, c, value);
            }
        };
        // Rooms are far larger than the caches, and the processor's own prefetch stops at each page's end.
        const auto read_all = [&](size_t lead, auto row_at) {
            const int leading = which.remaining > lead ? int(std::min<size_t>(which.count, which.remaining - lead)) : 0;
            for (int i = 0; i < which.count; ++i) {
                if (i < leading) __builtin_prefetch(start + ptrdiff_t(row_at(i + lead)) * down + (COUNT - 1) * across);
                read_row(i, row_at(i));
            }
        };
        if (which.listed)
            read_all(48, [listed = which.listed + which.first](size_t i) { return listed[i]; });
        else
            read_all(BLOCK, [first = which.first](size_t i) { return first + i; });
    }
};

}  // namespace fastdl::points
