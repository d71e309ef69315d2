#include "jpeg/bits.h"

#include <algorithm>

namespace fastdl {
namespace {

// Copies the bytes before the first 0xff, and returns their number.
size_t copy_to_ff(const uint8_t* from, size_t count, uint8_t* out) {
    const auto* found = static_cast<const uint8_t*>(std::memchr(from, 0xff, count));
    if (found) count = size_t(found - from);
    std::memcpy(out, from, count);
    return count;
}

}  // namespace

uint8_t* Unstuffer::fill(uint8_t* out, const uint8_t* limit) {
    for (;;) {
        const size_t copied = copy_to_ff(next, size_t(std::min(end - next, limit - out)), out);
        next += copied, out += copied;
        if (out == limit || end - next < 2) return out;
        if (next[1] == 0) *out++ = 0xff;
        else if ((next[1] & ~7) != RST0) return out;
        else if (restarts) restarts->push_back({out, next[1] - RST0});
        next += 2;
    }
}

uint8_t* stuff(ByteSpan bare, uint8_t* out) {
    for (size_t at = 0;; ++at) {
        const size_t copied = copy_to_ff(bare.data + at, bare.size - at, out);
        at += copied, out += copied;
        if (at == bare.size) return out;
        *out++ = 0xff, *out++ = 0;
    }
}

}  // namespace fastdl
