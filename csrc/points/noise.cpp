// One 64-bit draw gives three values, each the normal quantile of 21 of its bits. That reaches 4.9 deviations.
#include "points/noise.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>

namespace fastdl::points {
namespace {

constexpr int KNOTS = 1024;  // the upper 10 bits of a tail's probability choose a knot, and the lower 10 interpolate

// The z that a normal variable exceeds with probability p, by Newton's method on the logarithm.
double quantile(double p) {
    double z = std::sqrt(-2 * std::log(2 * p));
    for (int round = 0; round < 5; ++round) {
        const double tail = std::erfc(z / std::sqrt(2.0)) / 2, density = std::exp(-z * z / 2) / std::sqrt(2 * M_PI);
        z += std::log(tail / p) * tail / density;
    }
    return z;
}

struct Quantiles {
    float knots[KNOTS + 1] = {};
    float outermost[KNOTS];  // beyond the first knot, where the curve is too steep for a line

    Quantiles() {
        for (int i = 0; i < KNOTS; ++i) {
            knots[i + 1] = float(quantile((i + 1.0) / (2 * KNOTS)));
            outermost[i] = float(quantile((i + 0.5) / (2 * KNOTS * KNOTS)));
        }
    }

    float at(uint32_t bits) const {
        const uint32_t knot = bits / KNOTS % KNOTS, fine = bits % KNOTS;
        const float size = knot ? knots[knot] + (knots[knot + 1] - knots[knot]) * ((fine + 0.5f) / KNOTS) : outermost[fine];
        return size * float(1 - int(bits >> 19 & 2));
    }
};

// Not a guarded static: a process that forked while another thread filled it would wait for ever.
const Quantiles& quantiles() {
    static std::atomic<Quantiles*> shared{nullptr};
    Quantiles* first = shared.load();
    if (first) return *first;
    auto made = std::make_unique<Quantiles>();
    return shared.compare_exchange_strong(first, made.get()) ? *made.release() : *first;
}

}  // namespace

void add_noise(Block& block, Rows rows, uint64_t key, double deviation, double limit) {
    const Quantiles& normal = quantiles();
    for (int i = 0; i < rows.count; ++i) {
        const uint64_t bits = draw(key, rows[i]);
        for (int a = 0; a < 3; ++a)
            block.axis[a][i] += std::min(limit, std::max(-limit, deviation * normal.at(uint32_t(bits >> 21 * a))));
    }
}

}  // namespace fastdl::points
