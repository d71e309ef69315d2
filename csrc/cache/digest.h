// A fast 64-bit hash, for keys and for noticing damage. It is no defence against forgery.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace fastdl {

// One-to-one in each argument, so a single changed word always changes a digest.
inline uint64_t stirred(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15;
    return state ^ state >> 29;
}

inline uint64_t digest(std::initializer_list<int64_t> words) {
    uint64_t state = words.size();
    for (int64_t word : words) state = stirred(state, uint64_t(word));
    return state;
}

inline uint64_t digest(const void* data, size_t size, uint64_t seed = 0) {
    constexpr size_t LANES = 8;  // independent chains hide the multiplier's latency
    uint64_t lanes[LANES] = {}, words[LANES];
    const auto* at = static_cast<const uint8_t*>(data);
    seed = stirred(seed, size);
    for (; size >= sizeof words; size -= sizeof words, at += sizeof words) {
        std::memcpy(words, at, sizeof words);
        for (size_t i = 0; i < LANES; ++i) lanes[i] = stirred(lanes[i] + 1, words[i]);
    }
    std::memset(words, 0, sizeof words);
    if (size) std::memcpy(words, at, size);
    for (size_t i = 0; i < LANES; ++i) seed = stirred(stirred(seed, lanes[i]), words[i]);
    return seed;
}

}  // namespace fastdl
