#include "render/writer.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "render/levels.h"

namespace fastdl {
namespace {

constexpr int QUANTILES = Noise::QUANTILES;

constexpr int CACHE_LINE = 64, LEAST_STREAMED_SLOT = 256 << 10;

// A table makes a normal draw a single look-up. Its ends lie at 3.67 standard deviations.
const std::array<float, QUANTILES>& normal_quantiles() {
    static const auto table = [] {
        std::array<float, QUANTILES> quantiles;
        double z = -3.7;
        for (int i = 0; i < QUANTILES; ++i) {
            for (int step = 0; step < 8; ++step)  // Newton's method, from the quantile before
                z -= (std::erfc(-z / M_SQRT2) / 2 - (i + .5) / QUANTILES) * std::sqrt(2 * M_PI) * std::exp(z * z / 2);
            quantiles[i] = float(z);
        }
        return quantiles;
    }();
    return table;
}

// Built on loading: a fork in the middle of a first use would leave the child waiting for it.
const auto& normal = normal_quantiles();

template <class T, int STEP = 1, class Make>
void fill_run(unsigned char* to, int count, int step, Make make) {
    // With a constant step, the compiler vectorises a plain fill.
    if (STEP != step) return fill_run<T, 3>(to, count, step, make);
    for (int i = 0; i < count; ++i) {
        const T value = T(make());
        std::memcpy(to + sizeof(T) * i * STEP, &value, sizeof value);
    }
}

template <class Draw>
void fill_elements(int element, unsigned char* to, int count, int step, Draw draw) {
    if (element == UINT8) fill_run<uint8_t>(to, count, step, [&] { return clamp<Scalar>(draw(), 0, 255); });
    if (element == FLOAT32) fill_run<float>(to, count, step, draw);
    if (element == FLOAT16) fill_run<uint16_t>(to, count, step, [&] { return to_float16<Scalar>(draw()); });
    if (element == BFLOAT16) fill_run<uint16_t>(to, count, step, [&] { return to_bfloat16<Scalar>(draw()); });
}

}  // namespace

const float* noise_table() { return normal.data(); }

void Writer::start(const Output& output, int width, int height, const Kernels& kernels, unsigned char* slot) {
    output_ = output, width_ = width, height_ = height, kernels_ = &kernels, slot_ = slot;
    planar_ = output.layout == CHANNELS_FIRST || output.channels == 1;
    // A batch of large float images leaves the cache anyway, so reading its lines before writing them is wasted.
    streamed_ = kernels.stream_floats && output.layout == CHANNELS_FIRST && output.channels == 3 && output.element == FLOAT32 &&
                slot_size(output, width, height) >= LEAST_STREAMED_SLOT &&
                (reinterpret_cast<uintptr_t>(slot) | width * sizeof(float)) % CACHE_LINE == 0;
    bytes_ = buffer_.take<unsigned char>(3 * size_t(width));
    for (int plane = 0; plane < 3 && output.element != UINT8; ++plane) {
        for (int i = 0; i < Scaling::PERIOD; ++i) {
            scalings_[plane].offsets[i] = output.offsets[planar_ ? plane : i % 3];
            scalings_[plane].divisors[i] = output.divisors[planar_ ? plane : i % 3];
        }
    }
}

unsigned char* Writer::at(int channel, int x, int y) const {
    const long long pixel = 1LL * y * width_ + x;
    return slot_ + element_size(output_.element) * (planar_ ? 1LL * channel * width_ * height_ + pixel : 3 * pixel + channel);
}

void Writer::prefetch_row(int y) const {
    if (streamed_) return;
    const size_t bytes = size_t(width_) * element_size(output_.element);
    for (int c = 0; c < output_.channels; ++c) prefetch(planar_ ? at(c, 0, y) : at(0, 0, y) + c * bytes, bytes);
}

void Writer::row(int y, const Pixel* pixels) {
    if (streamed_) return kernels_->stream_floats(pixels, width_, output_, reinterpret_cast<float*>(at(0, 0, y)), 1LL * width_ * height_);
    const bool direct = output_.element == UINT8 && output_.channels == 3;
    if (planar_)
        kernels_->store_planes(pixels, width_, direct ? at(0, 0, y) : bytes_, direct ? 1LL * width_ * height_ : width_);
    else
        kernels_->store_triples(pixels, width_, output_.layout == CHANNELS_LAST_BGR, direct ? at(0, 0, y) : bytes_);
    if (direct) return;
    if (output_.element == UINT8) return void(std::memcpy(at(0, 0, y), bytes_, width_));
    for (int c = 0; c < (planar_ ? output_.channels : 1); ++c)
        kernels_->convert(bytes_ + c * width_, planar_ ? width_ : 3 * width_, scalings_[c], output_.element, at(c, 0, y));
}

void Writer::finish() const {
#ifdef __SSE2__
    if (streamed_) __builtin_ia32_sfence();  // or another thread might see the sample done before its pixels
#endif
}

void Writer::erase(const Stage& stage, const Tile& area) const {
    Noise noise(stage.fill);
    for (int c = 0; c < output_.channels; ++c) {
        const float mean = float(stage.values[c]), deviation = float(stage.values[3 + c]);
        for (int y = area.y0; y < area.y1; ++y) {
            const auto fill = [&](auto draw) {
                fill_elements(output_.element, at(c, area.x0, y), area.x1 - area.x0, planar_ ? 1 : 3, draw);
            };
            if (deviation == 0) {
                fill([mean] { return mean; });
            } else {
                fill([&] { return mean + deviation * normal[noise.next()]; });
            }
        }
    }
}

}  // namespace fastdl
