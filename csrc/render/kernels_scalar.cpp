#include "render/kernels.h"

namespace fastdl {
namespace {

void hsv_row(Pixel* row, int width, const Gain* gains) {
    for (int x = 0; x < width; ++x) row[x] = hsv_pixel(row[x], gains);
}

void blend_row(Pixel* row, const Pixel* other, int width, float share) {
    for (int x = 0; x < width; ++x) row[x] = blend<Scalar>(row[x], other[x], share);
}

void store_planes(const Pixel* row, int width, unsigned char* red, long long plane_stride) {
    for (int c = 0; c < 3; ++c)
        for (int x = 0; x < width; ++x) red[c * plane_stride + x] = (unsigned char)(row[x] >> 8 * c);
}

void store_triples(const Pixel* row, int width, bool bgr, unsigned char* out) {
    for (int x = 0; x < width; ++x)
        for (int c = 0; c < 3; ++c) out[3 * x + (bgr ? 2 - c : c)] = (unsigned char)(row[x] >> 8 * c);
}

void load_triples(const unsigned char* in, int width, bool bgr, Pixel* row) {
    for (int x = 0; x < width; ++x, in += 3) row[x] = Pixel(in[bgr ? 2 : 0] | in[1] << 8 | in[bgr ? 0 : 2] << 16);
}

}  // namespace

const Kernels scalar_kernels = {"scalar", 0,         nullptr,      nullptr,       nullptr,
                                hsv_row,  blend_row, store_planes, store_triples, load_triples};

}  // namespace fastdl
