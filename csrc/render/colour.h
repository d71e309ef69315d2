// Colour arithmetic, written once over "lanes". lanes.h goes before it.
#pragma once

namespace fastdl {

// A factor from 0 to MAX_HSV_GAIN, with 16 fractional bits.
struct Gain {
    int whole, fraction;
    int shift;  // added after the factor, to the hue alone

    FASTDL_PIXEL Gain(float factor, int shift = 0)
        : whole(int(factor)), fraction(int((factor - float(whole)) * 65536)), shift(shift) {}

    template <class L>
    FASTDL_PIXEL typename L::Short times(typename L::Short x) const {
        return L::low_product(x, L::shorts(whole)) + L::high_product(x, L::shorts(fraction));
    }
};

// The HSV stage, in four steps. Every number fits 16 bits, which doubles a vector's lanes.
template <class L>
struct Hsv {
    using S = typename L::Short;
    struct Three {
        S a, b, c;
    };

    // From RGB to the hue in sixths of a turn times the spread, the spread, and the value.
    static FASTDL_PIXEL Three measure(Three colour) {
        const S r = colour.a, g = colour.b, b = colour.c;
        const S value = L::max(L::max(r, g), b), spread = value - L::min(L::min(r, g), b);
        return {value == r ? g - b : value == g ? b - r + spread * 2 : r - g + spread * 4, spread, value};
    }

    // To exactly OpenCV's 8-bit hue (not yet wrapped), saturation and value.
    static FASTDL_PIXEL Three divide(Three measured) {
        const S spread = measured.b, value = measured.c, one = L::shorts(1);
        return {L::ratio(measured.a, L::max(spread, one), 30), L::ratio(spread, L::max(value, one), 255), value};
    }

    // The new hue is less than two turns.
    static FASTDL_PIXEL Three scale(Three hsv, const Gain* gains) {
        const S top = L::shorts(255), turn = L::shorts(180);
        const S hue = gains[0].times<L>(hsv.a < L::shorts(0) ? hsv.a + turn : hsv.a) + L::shorts(gains[0].shift);
        return {hue < turn ? hue : hue - turn, L::min(gains[1].times<L>(hsv.b), top), L::min(gains[2].times<L>(hsv.c), top)};
    }

    // A channel falls from the value by value * saturation / 255, over the hues from 30 to 60 away from its own.
    static FASTDL_PIXEL Three to_rgb(Three hsv) {
        const S hue = hsv.a * 16, value = hsv.c, ramp = L::shorts(30 * 16);
        const S slope = L::high_product(L::low_product(value, hsv.b), L::shorts(17545));  // 2^27 / (255 * 30)
        return {value - L::rounded_product(slope, L::min(L::excess(ramp * 2, L::abs(hue - 90 * 16)), ramp)),
                value - L::rounded_product(slope, L::min(L::excess(L::abs(hue - 60 * 16), ramp), ramp)),
                value - L::rounded_product(slope, L::min(L::excess(L::abs(hue - 120 * 16), ramp), ramp))};
    }
};

// Multiplies 8-bit hue, saturation and value by their gains.
FASTDL_PIXEL Pixel hsv_pixel(Pixel p, const Gain* gains) {
    using H = Hsv<ScalarShorts>;
    const H::Three given{int(p & 255), int(p >> 8 & 255), int(p >> 16 & 255)};
    const H::Three rgb = H::to_rgb(H::scale(H::divide(H::measure(given)), gains));
    return Pixel(rgb.a | rgb.b << 8 | rgb.c << 16);
}

struct Mix {
    float share;  // may exceed 1
    float bias;   // 0.5 rounds
};

template <class L, int C>
FASTDL_PIXEL typename L::Float blend_channel(typename L::Packed a, typename L::Packed b, Mix mix) {
    const auto other = L::template channel<C>(b);
    return L::truncate(clamp<L>(other + (L::template channel<C>(a) - other) * mix.share + mix.bias, 0, 255));
}

// share * a + (1 - share) * b + bias, truncated.
template <class L>
FASTDL_PIXEL typename L::Packed blend(typename L::Packed a, typename L::Packed b, Mix mix) {
    return L::pack(blend_channel<L, 0>(a, b, mix), blend_channel<L, 1>(a, b, mix),
                   blend_channel<L, 2>(a, b, mix));
}

// Pillow's grey level, for a Pixel or a vector of them.
template <class P>
FASTDL_PIXEL P luma(P p) {
    return ((p & 255) * 19595 + (p >> 8 & 255) * 38470 + (p >> 16 & 255) * 7471 + 0x8000) >> 16;
}

template <class P>
FASTDL_PIXEL P grey(P p) {
    const P level = luma(p);
    return level | level << 8 | level << 16;
}

// The 3x3 mean with a centre weight of 5, from which sharpening moves away. `at(dx, dy)` gives a neighbour.
template <class L, class At>
FASTDL_PIXEL typename L::Packed smoothed(At at) {
    using P = typename L::Packed;
    P outer = (at(0, 0) & 0xff00ff) * 4, middle = (at(0, 0) & 0xff00) * 4;
    for (int dy = -1; dy <= 1; ++dy)
        for (int dx = -1; dx <= 1; ++dx) outer += at(dx, dy) & 0xff00ff, middle += at(dx, dy) & 0xff00;
    return L::pack(L::number(outer & 0xffff) * (1.f / 13), L::number(middle >> 8) * (1.f / 13), L::number(outer >> 16) * (1.f / 13));
}

// Adds `shift`, from 0 to 255, to Pillow's 8-bit hue. Many colours lie exactly between two hues, and
// the wrong one is six levels off, so the way there rounds just where Pillow's mixed precision does.
template <class L>
FASTDL_PIXEL typename L::Packed turn_hue(typename L::Packed pixel, float shift) {
    using F = typename L::Float;
    const F r = L::template channel<0>(pixel), g = L::template channel<1>(pixel), b = L::template channel<2>(pixel);
    const F one = L::splat(1), zero = L::splat(0);
    const F value = L::max(L::max(r, g), b), spread = value - L::min(L::min(r, g), b), divisor = L::max(spread, one);
    const F plus = (value - (value == r ? b : value == g ? r : g)) / divisor;
    const F minus = (value - (value == r ? g : value == g ? b : r)) / divisor;
    const F base = value == r ? zero : value == g ? L::splat(2) : L::splat(4);
    const F sixths = L::narrow(L::widen(base) + L::widen(plus) - L::widen(minus));
    const F turn = L::narrow(L::widen(sixths) * (1. / 6) + L::widen(sixths < zero ? one : zero));
    F hue = L::whole_part(L::widen(turn) * 255.) + shift;
    hue = hue >= 256.f ? hue - 256.f : hue;
    const F saturation = L::whole_part(L::widen(spread / L::max(value, one)) * 255.);

    const F sector = hue * (6.f / 255), depth = value * saturation * (1.f / 255);
    return L::pack(value - depth * clamp<L>(2.f - L::abs(sector - 3.f), 0, 1),
                   value - depth * clamp<L>(L::abs(sector - 2.f) - 1.f, 0, 1),
                   value - depth * clamp<L>(L::abs(sector - 4.f) - 1.f, 0, 1));
}

// The bits of the nearest bfloat16 or float16, ties to even. `x` is a number.
template <class L>
FASTDL_PIXEL typename L::Packed to_bfloat16(typename L::Float x) {
    const auto bits = L::bits(x);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class L>
FASTDL_PIXEL typename L::Packed to_float16(typename L::Float x) {
    const auto size = L::min(L::abs(x), L::splat(65536));  // which becomes infinity
    const auto bits = L::bits(size);
    const auto normal = (bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13;
    const auto tiny = L::bits(size + .5f) - 0x3f000000;  // the sum's last bit is worth the least float16
    return (bits < 0x38800000 ? tiny : normal) | (L::bits(x) >> 16 & 0x8000);
}

}  // namespace fastdl
