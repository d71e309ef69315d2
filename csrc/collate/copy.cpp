#include "collate/copy.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace fastdl {
namespace {

constexpr size_t CACHE_LINE = 64;
constexpr size_t LINES_AHEAD = 128;
constexpr size_t MAX_LINES_OF_ROW = 8;  // the hardware follows a longer row by itself

// A memcpy of a constant size is one move, and a call otherwise.
template <class Copy>
void with_size(size_t bytes, Copy copy) {
    switch (bytes) {
        case 0: return;
        case 1: return copy(std::integral_constant<size_t, 1>());
        case 2: return copy(std::integral_constant<size_t, 2>());
        case 4: return copy(std::integral_constant<size_t, 4>());
        case 8: return copy(std::integral_constant<size_t, 8>());
        default: return copy(bytes);
    }
}

void repeat(Piece item, size_t bytes, char* out) {
    if (std::all_of(item.data, item.data + item.bytes, [&](char byte) { return byte == *item.data; })) {
        if (bytes) std::memset(out, *item.data, bytes);
        return;
    }
    with_size(item.bytes, [&](auto size) {
        for (size_t done = 0; done < bytes; done += size) std::memcpy(out + done, item.data, size);
    });
}

size_t bytes_of(const int64_t* shape, size_t rank, size_t item_size) {
    for (size_t axis = 0; axis < rank; ++axis) item_size *= size_t(shape[axis]);
    return item_size;
}

}  // namespace

void copy_pieces(const std::vector<Piece>& pieces, char* out) {
    for (const Piece& piece : pieces) {
        with_size(piece.bytes, [&](auto size) { std::memcpy(out, piece.data, size); });
        out += piece.bytes;
    }
}

void copy_rows(const std::vector<const char*>& rows, size_t bytes, char* out) {
    with_size(bytes, [&](auto size) {
        const size_t reach = std::min<size_t>(size, MAX_LINES_OF_ROW * CACHE_LINE);
        const size_t count = rows.size(), ahead = LINES_AHEAD / ((reach + CACHE_LINE - 1) / CACHE_LINE);
        for (size_t i = 0; i < count + ahead; ++i) {
            if (i < count) {
                for (size_t at = 0; at < reach; at += CACHE_LINE) __builtin_prefetch(rows[i] + at);
                __builtin_prefetch(rows[i] + reach - 1);
            }
            if (i >= ahead) std::memcpy(out + (i - ahead) * size, rows[i - ahead], size);
        }
    });
}

char* copy_strided(const char* data, const Axis* axes, size_t rank, size_t item_size, char* out) {
    const Axis axis = rank ? *axes : Axis{1, 0};
    if (rank > 1) {
        for (int64_t i = 0; i < axis.size; ++i) {
            out = copy_strided(data + i * axis.stride, axes + 1, rank - 1, item_size, out);
        }
        return out;
    }
    const bool dense = axis.stride == int64_t(item_size);
    with_size(dense ? size_t(axis.size) * item_size : item_size, [&](auto size) {
        const int64_t runs = dense ? 1 : axis.size;
        for (int64_t i = 0; i < runs; ++i) std::memcpy(out + size_t(i) * size, data + i * axis.stride, size);
    });
    return out + size_t(axis.size) * item_size;
}

void copy_padded(const char* data, const int64_t* shape, const int64_t* padded, size_t rank, Piece fill, char* out) {
    const size_t from = bytes_of(shape + 1, rank - 1, fill.bytes), to = bytes_of(padded + 1, rank - 1, fill.bytes);
    const size_t used = from ? size_t(*shape) : 0;
    if (from == to && used) {
        std::memcpy(out, data, used * from);
    } else {
        for (size_t i = 0; i < used; ++i) {
            copy_padded(data + i * from, shape + 1, padded + 1, rank - 1, fill, out + i * to);
        }
    }
    repeat(fill, (size_t(*padded) - used) * to, out + used * to);
}

}  // namespace fastdl
