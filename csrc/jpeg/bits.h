// The bits of a scan. In the file they are "stuffed": a zero follows each 0xff, and restart markers lie between them.
// "Bare" bits have neither, so they can be read and copied by the word.
#pragma once

#include <cstring>
#include <vector>

#include "jpeg/markers.h"

namespace fastdl {

inline uint64_t big_endian(uint64_t word) { return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? word : __builtin_bswap64(word); }

inline uint64_t big64(const uint8_t* p) {
    uint64_t word;
    std::memcpy(&word, p, sizeof word);
    return big_endian(word);
}

// Loads up to 16 bytes past its position.
class BitReader {
public:
    static constexpr int REFILL_BITS = 56;

    BitReader(const uint8_t* data, size_t position) : next_(data + position / 8) {
        refill();
        skip(position % 8);
    }

    // The load's address is known a call ahead, so its latency is hidden.
    void refill() {
        window_ |= big64(next_) >> count_;
        next_ += (63 - count_) / 8;
        count_ |= REFILL_BITS;
    }
    // `count` may be 0.
    unsigned peek(unsigned count) const { return unsigned(window_ >> 1 >> (63 - count)); }
    template <int COUNT>
    size_t peek() const { return window_ >> (64 - COUNT); }
    void skip(unsigned count) { window_ <<= count, count_ -= count; }
    size_t position(const uint8_t* data) const { return size_t(next_ - data) * 8 - count_; }

private:
    const uint8_t* next_;
    uint64_t window_ = 0;
    unsigned count_ = 0;
};

// Stores up to 8 bytes past its position.
class BitWriter {
public:
    explicit BitWriter(uint8_t* data) : next_(data) {}

    // 1 to 56 bits.
    void put(uint64_t bits, unsigned count) {
        count_ += count;
        window_ |= bits << (64 - count_);
        store(window_);
        next_ += count_ / 8;
        window_ <<= count_ & ~7u;
        count_ %= 8;
    }

    void copy(const uint8_t* data, size_t from, size_t to) {
        const auto take = [&](unsigned count) { put(big64(data + from / 8) << from % 8 >> (64 - count), count), from += count; };
        if (to - from >= 128) {
            // Once the output is on a byte's edge, no word depends on the one before.
            take(8 - count_);
            const unsigned shift = from % 8;
            const uint8_t* source = data + from / 8;
            const size_t words = (to - from) / 64;
            uint8_t* out = next_;
            for (size_t i = 0; i < 8 * words; i += 8) {
                const uint64_t word = big_endian(big64(source + i) << shift | unsigned(source[i + 8]) << shift >> 8);
                std::memcpy(out + i, &word, sizeof word);
            }
            next_ += 8 * words, from += 64 * words;
        }
        while (from < to) take(to - from < 56 ? unsigned(to - from) : 56);
    }

    // Fills the last byte with ones, and returns the end.
    uint8_t* finish() {
        if (count_) put(0xff >> count_, 8 - count_);
        return next_;
    }

private:
    void store(uint64_t word) { word = big_endian(word), std::memcpy(next_, &word, sizeof word); }

    uint8_t* next_;
    uint64_t window_ = 0;
    unsigned count_ = 0;
};

// Turns stuffed bytes into bare ones. It stops for good at any marker but a restart.
struct Unstuffer {
    struct Restart {
        const uint8_t* place;  // among the bare bytes
        int number;
    };

    const uint8_t *next, *end;
    std::vector<Restart>* restarts = nullptr;  // to add to, if given

    // Fills [out, limit) as far as it can, and returns how far that is.
    uint8_t* fill(uint8_t* out, const uint8_t* limit);
};

// `out` needs room for twice the bytes. Returns its end.
uint8_t* stuff(ByteSpan bare, uint8_t* out);

}  // namespace fastdl
