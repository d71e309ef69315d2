#include "render/adjustments.h"

#include "render/levels.h"

namespace fastdl {

Adjustment::Adjustment(const Stage& stage, const View& other, const Kernels& kernels)
    : stage_(stage), other_(other), kernels_(kernels) {
    if (stage.kind == CONTRAST) {
        long long sum = 0;
        for (int y = 0; y < stage.height; ++y) sum += kernels.sum_luma(pixel_at(other, 0, y), stage.width);
        plain_ = mean_grey(sum, stage.width, stage.height);
    } else if (uses_tables(stage.kind)) {
        make_tables();
    }
}

// Neighbours are often alike, so they are counted apart: a count that was just written is slow to read.
void Adjustment::count_levels(long long (*counts)[256]) const {
    unsigned partial[2][3][256] = {};
    for (int y = 0; y < stage_.height; ++y) {
        const Pixel* row = pixel_at(other_, 0, y);
        for (int x = 0; x < stage_.width; ++x)
            for (int c = 0; c < 3; ++c) ++partial[x & 1][c][row[x] >> 8 * c & 255];
    }
    for (int c = 0; c < 3; ++c)
        for (int i = 0; i < 256; ++i) counts[c][i] = partial[0][c][i] + partial[1][c][i];
}

void Adjustment::make_tables() {
    long long counts[3][256];
    if (starts_image(stage_.kind)) count_levels(counts);
    const int value = int(std::clamp(stage_.values[0], 0., 256.));
    for (int c = 0; c < 3; ++c) {
        if (stage_.kind == AUTOCONTRAST)
            stretch(counts[c], tables_[c]);
        else if (stage_.kind == EQUALIZE)
            equalize(counts[c], 1LL * stage_.width * stage_.height, tables_[c]);
        else
            for (int i = 0; i < 256; ++i) tables_[c][i] = mapped_level(stage_.kind, value, i);
    }
}

// How many of the `count` pixels from `start` on, going forwards (1) or back (-1), are alike, in whole blocks.
static int flat_margin(const Pixel* start, int count, int direction) {
    int length = 0;
    for (; length + ROW_PADDING <= count; length += ROW_PADDING) {
        const Pixel* block = direction > 0 ? start + length : start - length - (ROW_PADDING - 1);
        Pixel differences = 0;
        for (int i = 0; i < ROW_PADDING; ++i) differences |= block[i] ^ *start;
        if (differences) break;
    }
    return length;
}

void Adjustment::apply(Rect area, int y, Pixel* row, Pixel* spare) const {
    const int columns = width(area);
    const double* values = stage_.values;
    const Mix mix{float(values[0]), float(values[1])};
    if (starts_image(stage_.kind)) std::copy_n(pixel_at(other_, area.x0, y), columns, row);

    if (uses_tables(stage_.kind)) {
        for (int x = 0; x < columns; ++x)
            row[x] = tables_[0][row[x] & 255] | tables_[1][row[x] >> 8 & 255] << 8 | tables_[2][row[x] >> 16 & 255] << 16;
    } else if (stage_.kind == HSV) {
        const Gain gains[] = {{float(values[0]), int(values[3])}, float(values[1]), float(values[2])};
        // A mosaic's border is one colour, which is converted once at each end of the row.
        const Pixel left = row[0], right = row[columns - 1];
        const int begin = flat_margin(row, columns, 1), end = columns - flat_margin(row + columns - 1, columns - begin, -1);
        kernels_.hsv(row + begin, end - begin, gains);
        if (begin) std::fill_n(row, begin, hsv_pixel(left, gains));
        if (end < columns) std::fill(row + end, row + columns, hsv_pixel(right, gains));
    } else if (stage_.kind == HUE) {
        kernels_.hue(row, columns, float(values[0]));
    } else if (stage_.kind == BLEND) {
        kernels_.blend(row, pixel_at(other_, area.x0, y), columns, mix);
    } else if (stage_.kind == SATURATION) {
        kernels_.saturate(row, columns, mix);
    } else if (stage_.kind == SHARPNESS) {
        // The image's outermost pixels stay as they are.
        const int begin = std::max(area.x0, 1), end = std::min(area.x1, stage_.width - 1);
        if (y == 0 || y == stage_.height - 1 || begin >= end) return;
        kernels_.smooth(pixel_at(other_, begin, y), other_.stride, end - begin, spare + (begin - area.x0));
        if (begin > area.x0) spare[0] = row[0];
        if (end < area.x1) spare[columns - 1] = row[columns - 1];
        kernels_.blend(row, spare, columns, mix);
    } else {
        kernels_.fade(row, plain_, columns, mix);
    }
}

}  // namespace fastdl
