// What each pixel of a resample stage is. lanes.h goes before it.
#pragma once

namespace fastdl {

// One row of the map, applied to the centre of an output pixel.
template <class F>
FASTDL_PIXEL F map_row(const float* row, F x, float y) {
    return row[0] * (x + .5f) + (row[1] * (y + .5f) + row[2]);
}

// sin(pi x) / (pi x) for x in [0, 3], to single precision.
FASTDL_PIXEL float sinc(float x) {
    const int turns = int(x + .5f);
    const float angle = (x - float(turns)) * 3.14159265f, square = angle * angle;
    float series = 1;
    for (int n = 12; n > 0; n -= 2) series = 1 - series * square / float(n * (n + 1));
    return turns == 0 ? series : (turns % 2 ? -series : series) * angle / (x * 3.14159265f);
}

// How many canvas pixels wide a separable filter's extent is, where `step` of them lie between output pixels.
FASTDL_PIXEL float filter_width(int filter, float step) {
    const float scale = filter == BILINEAR ? 1 : Scalar::max(Scalar::abs(step), 1);
    return scale * (filter == TRIANGLE ? 2.f : filter == CUBIC ? 4.f : filter == LANCZOS ? 6.f : 1.f);
}

// The run of canvas pixels that one output pixel reads along one axis.
struct Taps {
    int filter, first, count;
    int begin, end;   // of the tiles
    float low, high;  // the filter's extent

    FASTDL_PIXEL Taps(int kind, float centre, float step, int from, int to) : filter(kind), begin(from), end(to) {
        const float width = filter_width(filter, step);
        count = !antialiased(filter) - Scalar::floor(-width);
        // Far outside the tiles every tap is alike, so stop there, before an int overflows.
        low = clamp<Scalar>(centre - .5f * width, float(begin - count), float(end));
        high = low + width;
        first = Scalar::floor(antialiased(filter) ? low + .5f : low);
    }

    // Antialiased filters give no weight to taps outside the tiles. Multiply by `gain` for a sum of 1.
    FASTDL_PIXEL float weight(int tap) const {
        if (filter == BILINEAR) return tap ? low - float(first) : 1 - (low - float(first));
        const float left = float(first + tap);
        if (filter == AREA) return Scalar::max(Scalar::min(left + 1, high) - Scalar::max(left, low), 0) / (high - low);
        const float reach = Scalar::abs((left + .5f - low) * (2 / (high - low)) - 1);
        if (reach >= 1 || first + tap < begin || first + tap >= end) return 0;
        if (filter == TRIANGLE) return 1 - reach;
        if (filter == LANCZOS) return sinc(3 * reach) * sinc(reach);
        const float x = 2 * reach;
        return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : (((5 - x) * x - 8) * x + 4) * .5f;
    }

    FASTDL_PIXEL float gain(float sum) const { return antialiased(filter) && sum != 0 ? 1 / sum : 1; }

    FASTDL_PIXEL float gain() const {
        float sum = 0;
        for (int tap = 0; tap < count; ++tap) sum += weight(tap);
        return gain(sum);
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

FASTDL_PIXEL long long round_down(double x) { return (long long)x - (x < double((long long)x)); }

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

// Pillow keeps 8 bits between its two passes; without the clip, bicubic would be up to 10 levels off.
template <class L>
FASTDL_PIXEL typename L::Float whole_level(typename L::Float x) {
    return clamp<L>(x, 0, 255) + 8388608.f - 8388608.f;
}

FASTDL_PIXEL Pixel resample_pixel(const Resample& stage, int x, int y) {
    if (stage.filter == NEAREST) return nearest_pixel(stage, x, y);
    if (stage.filter == WARP_BILINEAR) return warped_pixel<2>(stage, x, y);
    if (stage.filter == WARP_BICUBIC) return warped_pixel<4>(stage, x, y);
    const float depth = map_row(stage.map + 6, float(x), float(y));
    if (!(depth > 0)) return stage.fill;  // beyond a perspective's horizon
    const Taps across(stage.filter, map_row(stage.map, float(x), float(y)) / depth, stage.map[0],
                      stage.bounds.x0, stage.bounds.x1);
    const Taps down(stage.filter, map_row(stage.map + 3, float(x), float(y)) / depth, stage.map[4],
                    stage.bounds.y0, stage.bounds.y1);
    const float across_gain = across.gain(), down_gain = down.gain();
    float sums[3] = {};
    for (int j = 0; j < down.count; ++j) {
        float row[3] = {};
        for (int i = 0; i < across.count; ++i) {
            const Pixel p = canvas_pixel(stage, stage.edge, across.first + i, down.first + j);
            for (int c = 0; c < 3; ++c) row[c] += across.weight(i) * across_gain * float(p >> 8 * c & 255);
        }
        for (int c = 0; c < 3; ++c)
            sums[c] += down.weight(j) * down_gain * (antialiased(stage.filter) ? whole_level<Scalar>(row[c]) : row[c]);
    }
    return Scalar::pack(whole_level<Scalar>(sums[0]), whole_level<Scalar>(sums[1]), whole_level<Scalar>(sums[2]));
}

}  // namespace fastdl
