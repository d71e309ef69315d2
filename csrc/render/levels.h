// Tables of levels, and the noise of an erasure. sampling.h goes before it.
#pragma once

namespace fastdl {

// POSTERIZE or SOLARIZE. `value` is the stage's, from 0 to 256.
FASTDL_PIXEL int mapped_level(int kind, int value, int level) {
    return kind == POSTERIZE ? level & value : level < value ? level : 255 - level;
}

// The grey that CONTRAST moves away from.
FASTDL_PIXEL Pixel mean_grey(long long luma_sum, int width, int height) {
    return Pixel(double(luma_sum) / width / height + .5) * 0x010101;
}

FASTDL_PIXEL void stretch(const long long* counts, unsigned char* table) {
    int low = 0, high = 255;
    while (!counts[low]) ++low;
    while (!counts[high]) --high;
    for (int i = 0; i < 256; ++i) table[i] = high > low ? clamp_index((i - low) * 255 / (high - low), 0, 256) : i;
}

// As in Pillow, the brightest level's pixels do not count towards the step.
FASTDL_PIXEL void equalize(const long long* counts, long long total, unsigned char* table) {
    int high = 255;
    while (!counts[high]) --high;
    const long long step = (total - counts[high]) / 255;
    long long below = step / 2;
    for (int i = 0; i < 256; below += counts[i++]) table[i] = !step ? i : below / step < 255 ? below / step : 255;
}

// Draws places in a table of the normal distribution's quantiles, with Knuth's generator, whose top bits are sound.
struct Noise {
    static constexpr int QUANTILES = 4096;
    static constexpr unsigned long long MULTIPLIER = 6364136223846793005, INCREMENT = 1442695040888963407;
    unsigned long long state;

    FASTDL_PIXEL explicit Noise(unsigned seed) : state(seed * 0x9e3779b97f4a7c15) {}
    FASTDL_PIXEL int next() { return int((state = state * MULTIPLIER + INCREMENT) >> 52); }
    FASTDL_PIXEL void skip(long long draws) {
        for (unsigned long long times = MULTIPLIER, plus = INCREMENT; draws; draws >>= 1, plus *= times + 1, times *= times)
            if (draws & 1) state = state * times + plus;
    }
};

}  // namespace fastdl
