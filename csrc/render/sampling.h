// What each pixel of a resample stage is. lanes.h goes before it.
#pragma once

namespace fastdl {

// One row of the map, applied to the centre of an output pixel.
template <class F>
FASTDL_PIXEL F map_row(const float* row, F x, float y) {
    return row[0] * (x + .5f) + (row[1] * (y + .5f) + row[2]);
}

FASTDL_PIXEL long long round_down(double x) { return (long long)x - (x < double((long long)x)); }

// The run of canvas pixels that one output pixel reads along one axis, under one of OpenCV's filters.
// `axis` is 0 across and 1 down.
struct Taps {
    int filter, first, count;
    float low, high;  // the filter's extent

    FASTDL_PIXEL Taps(const Resample& stage, int axis, float centre) : filter(stage.filter) {
        const float width = filter == AREA ? Scalar::max(Scalar::abs(stage.map[4 * axis]), 1) : 1;
        const int begin = axis ? stage.bounds.y0 : stage.bounds.x0, end = axis ? stage.bounds.y1 : stage.bounds.x1;
        count = 1 - Scalar::floor(-width);
        // Far outside the tiles every tap is alike, so stop there, before an int overflows.
        low = clamp<Scalar>(centre - .5f * width, float(begin - count), float(end));
        high = low + width;
        first = Scalar::floor(low);
    }

    static FASTDL_PIXEL Taps at(const Resample& stage, int axis, int i) {
        return {stage, axis, map_row(stage.map + 3 * axis, axis ? 0.f : float(i), axis ? float(i) : 0.f)};
    }

    FASTDL_PIXEL float weight(int tap) const {
        if (filter == BILINEAR) return tap ? low - float(first) : 1 - (low - float(first));
        const float left = float(first + tap);
        return Scalar::max(Scalar::min(left + 1, high) - Scalar::max(left, low), 0) / (high - low);
    }
};

// sin(pi x) / (pi x), for x in [0, 3].
FASTDL_PIXEL double sinc(double x) {
    constexpr double PI = 3.141592653589793;
    const int turns = int(x + .5);
    const double angle = (x - turns) * PI;
    double series = 1;
    for (int n = 20; n > 0; n -= 2) series = 1 - series * (angle * angle * (1. / (n * (n + 1))));
    return turns == 0 ? series : (turns % 2 ? -series : series) * angle / (x * PI);
}

// How far an antialiased filter reaches from its centre when it does not shrink the image.
FASTDL_PIXEL int radius_of(int filter) { return filter == TRIANGLE ? 1 : filter == CUBIC ? 2 : 3; }

// The same under one of Pillow's. Its weights are integers, so that results equal Pillow's exactly.
struct PillowTaps {
    static constexpr int BITS = 22;
    int filter, first, count;
    int begin, end;  // of the tiles; taps outside them have no weight
    double centre, shrink, gain;

    static FASTDL_PIXEL PillowTaps at(const Resample& stage, int axis, int i) {
        const double step = stage.exact[4 * axis], size = step < 0 ? -step : step, scale = size > 1 ? size : 1;
        const double reach = radius_of(stage.filter) * scale, centre = step * (i + .5) + stage.exact[3 * axis + 2];
        PillowTaps taps{stage.filter, int(round_down(centre - reach + .5)), int(-round_down(-2 * reach)),
                        axis ? stage.bounds.y0 : stage.bounds.x0, axis ? stage.bounds.y1 : stage.bounds.x1,
                        centre, 1 / scale, 0};
        double sum = 0;
        for (int tap = 0; tap < taps.count; ++tap) sum += taps.shape(tap);
        taps.gain = sum > .1 ? (1 << BITS) / sum : 0;  // it is less only outside the tiles
        return taps;
    }

    FASTDL_PIXEL double shape(int tap) const {
        const double offset = (first + tap - centre + .5) * shrink, x = offset < 0 ? -offset : offset;
        if (x >= radius_of(filter) || first + tap < begin || first + tap >= end) return 0;
        if (filter == TRIANGLE) return 1 - x;
        if (filter == LANCZOS) return sinc(x) * sinc(x / 3);
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((5 - x) * x - 8) * x + 4) * .5;
    }

    FASTDL_PIXEL unsigned weight(int tap) const {
        const double exact = shape(tap) * gain;
        return unsigned(int(exact < 0 ? exact - .5 : exact + .5));
    }

    // From a weighted sum, as a signed number or vector. Pillow keeps 8 bits between its two passes too.
    template <class I>
    static FASTDL_PIXEL I level(I sum) {
        const I rounded = ((sum >> (BITS - 1)) + 1) >> 1, least = rounded < 0 ? I{} : rounded;
        return least > 255 ? I{} + 255 : least;
    }
};

FASTDL_PIXEL int clamp_index(int i, int begin, int end) {
    return i < begin ? begin : i < end ? i : end - 1;
}

// Where the canvas's pixel `i` comes from, if the tiles span [begin, end).
FASTDL_PIXEL int edge_index(int edge, int i, int begin, int end) {
    if (edge == EDGE_FILL || (i >= begin && i < end)) return i;
    if (edge == EDGE_CLAMP || end - begin == 1) return clamp_index(i, begin, end);
    const int repeats = edge == EDGE_SYMMETRIC, period = 2 * (end - begin - 1 + repeats);
    const int phase = ((i - begin) % period + period) % period;
    return begin + (phase < end - begin ? phase : period - repeats - phase);
}

FASTDL_PIXEL Pixel canvas_pixel(const Resample& stage, int edge, int x, int y) {
    x = edge_index(edge, x, stage.bounds.x0, stage.bounds.x1);
    y = edge_index(edge, y, stage.bounds.y0, stage.bounds.y1);
    for (int i = stage.tile_count - 1; i >= 0; --i) {
        const View& tile = stage.tiles[i];
        if (x >= tile.area.x0 && x < tile.area.x1 && y >= tile.area.y0 && y < tile.area.y1)
            return tile.pixels[(y - tile.area.y0) * tile.stride + (x - tile.area.x0)];
    }
    return stage.fill;
}

// Along an axis, Pillow adds up its steps, and the rounding of that sum decides ties.
struct NearestSteps {
    double position, step;

    FASTDL_PIXEL NearestSteps(double by, double shift, int skipped) : position(shift + by * .5), step(by) {
        for (int i = 0; i < skipped; ++i) position += step;
    }
    FASTDL_PIXEL int next() {
        const int index = int(round_down(position));
        position += step;
        return index;
    }
};

// Under any other map, it works with 16 fractional bits.
struct NearestLine {
    long long across, down, origin;

    static FASTDL_PIXEL long long fixed(double x) { return round_down(x * 65536 + .5); }
    FASTDL_PIXEL NearestLine(const double* row)
        : across(fixed(row[0])), down(fixed(row[1])), origin(fixed(row[2] + row[0] * .5 + row[1] * .5)) {}
    FASTDL_PIXEL long long at(int x, int y) const { return (origin + across * x + down * y) >> 16; }
};

FASTDL_PIXEL Pixel nearest_pixel(const Resample& stage, int x, int y) {
    const double* m = stage.exact;
    if (m[1] == 0 && m[3] == 0)
        return canvas_pixel(stage, stage.edge, NearestSteps(m[0], m[2], x).next(), NearestSteps(m[4], m[5], y).next());
    return canvas_pixel(stage, stage.edge, int(NearestLine(m).at(x, y)), int(NearestLine(m + 3).at(x, y)));
}

// Between the middle two of TAPS values, which may be numbers or colours.
template <int TAPS, class T, class F>
FASTDL_PIXEL T interpolate(const T* v, F share) {
    if (TAPS == 2) return v[0] + (v[1] - v[0]) * share;
    const T rise = v[0] - v[1], fall = v[2] - v[TAPS - 1];
    return v[1] + (v[2] - v[0] + (rise + rise + fall - (rise + fall) * share) * share) * share;
}

template <class F>
FASTDL_PIXEL auto within(Rect bounds, F u, F v) {
    return (u >= float(bounds.x0)) & (u < float(bounds.x1)) & (v >= float(bounds.y0)) & (v < float(bounds.y1));
}

template <int TAPS>
FASTDL_PIXEL Pixel warped_pixel(const Resample& stage, int x, int y) {
    const float u = map_row(stage.map, float(x), float(y)), v = map_row(stage.map + 3, float(x), float(y));
    if (!within(stage.bounds, u, v)) return stage.fill;
    const int left = Scalar::floor(u - .5f), top = Scalar::floor(v - .5f);
    Pixel result = 0;
    for (int shift = 0; shift < 24; shift += 8) {
        float rows[TAPS], levels[TAPS];
        for (int j = 0; j < TAPS; ++j) {
            for (int i = 0; i < TAPS; ++i)
                levels[i] = float(canvas_pixel(stage, EDGE_CLAMP, left + i + 1 - TAPS / 2, top + j + 1 - TAPS / 2) >> shift & 255);
            rows[j] = interpolate<TAPS>(levels, u - .5f - float(left));
        }
        result |= Pixel(clamp<Scalar>(interpolate<TAPS>(rows, v - .5f - float(top)), 0, 255)) << shift;
    }
    return result;
}

FASTDL_PIXEL Pixel antialiased_pixel(const Resample& stage, int x, int y) {
    const PillowTaps across = PillowTaps::at(stage, 0, x), down = PillowTaps::at(stage, 1, y);
    unsigned sums[3] = {};
    for (int j = 0; j < down.count; ++j) {
        unsigned row[3] = {};
        for (int i = 0; i < across.count; ++i) {
            const Pixel p = canvas_pixel(stage, stage.edge, across.first + i, down.first + j);
            for (int c = 0; c < 3; ++c) row[c] += across.weight(i) * (p >> 8 * c & 255);
        }
        for (int c = 0; c < 3; ++c) sums[c] += down.weight(j) * unsigned(PillowTaps::level(int(row[c])));
    }
    Pixel result = 0;
    for (int c = 0; c < 3; ++c) result |= Pixel(PillowTaps::level(int(sums[c]))) << 8 * c;
    return result;
}

FASTDL_PIXEL Pixel resample_pixel(const Resample& stage, int x, int y) {
    if (antialiased(stage.filter)) return antialiased_pixel(stage, x, y);
    if (stage.filter == NEAREST) return nearest_pixel(stage, x, y);
    if (stage.filter == WARP_BILINEAR) return warped_pixel<2>(stage, x, y);
    if (stage.filter == WARP_BICUBIC) return warped_pixel<4>(stage, x, y);
    const float depth = map_row(stage.map + 6, float(x), float(y));
    if (!(depth > 0)) return stage.fill;  // beyond a perspective's horizon
    const Taps across(stage, 0, map_row(stage.map, float(x), float(y)) / depth);
    const Taps down(stage, 1, map_row(stage.map + 3, float(x), float(y)) / depth);
    float sums[3] = {};
    for (int j = 0; j < down.count; ++j) {
        float row[3] = {};
        for (int i = 0; i < across.count; ++i) {
            const Pixel p = canvas_pixel(stage, stage.edge, across.first + i, down.first + j);
            for (int c = 0; c < 3; ++c) row[c] += across.weight(i) * float(p >> 8 * c & 255);
        }
        for (int c = 0; c < 3; ++c) sums[c] += down.weight(j) * row[c];
    }
    return Scalar::pack(sums[0], sums[1], sums[2]);
}

}  // namespace fastdl
