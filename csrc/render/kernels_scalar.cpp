#include "render/kernels_lanes.h"

namespace fastdl {
namespace {

void hsv_row(Pixel* row, int width, const Gain* gains) {
    for (int x = 0; x < width; ++x) row[x] = hsv_pixel(row[x], gains);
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

constexpr Kernels all_kernels() {
    Kernels k = RowKernels<Scalar>::kernels("scalar");
    k.hsv = hsv_row, k.store_planes = store_planes, k.store_triples = store_triples, k.load_triples = load_triples;
    return k;
}

}  // namespace

const Kernels scalar_kernels = all_kernels();

}  // namespace fastdl
