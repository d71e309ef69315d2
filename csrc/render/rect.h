#pragma once

#include <algorithm>

#include "render/kernels.h"

namespace fastdl {

inline int width(Rect r) { return r.x1 - r.x0; }
inline int height(Rect r) { return r.y1 - r.y0; }
inline bool empty(Rect r) { return r.x1 <= r.x0 || r.y1 <= r.y0; }
inline Rect shifted(Rect r, int dx, int dy) { return {r.x0 + dx, r.y0 + dy, r.x1 + dx, r.y1 + dy}; }
inline Rect grown(Rect r, int dx, int dy) { return {r.x0 - dx, r.y0 - dy, r.x1 + dx, r.y1 + dy}; }

inline Rect overlap(Rect a, Rect b) {
    const Rect r{std::max(a.x0, b.x0), std::max(a.y0, b.y0), std::min(a.x1, b.x1), std::min(a.y1, b.y1)};
    return empty(r) ? Rect{} : r;
}

inline Rect hull(Rect a, Rect b) {
    if (empty(a) || empty(b)) return empty(a) ? b : a;
    return {std::min(a.x0, b.x0), std::min(a.y0, b.y0), std::max(a.x1, b.x1), std::max(a.y1, b.y1)};
}

inline int padded(int pixels) { return (pixels + ROW_PADDING - 1) / ROW_PADDING * ROW_PADDING; }

FASTDL_PIXEL void prefetch(const void* from, size_t bytes) {
    for (size_t i = 0; i < bytes; i += 64) __builtin_prefetch(static_cast<const char*>(from) + i, 0, 2);
}

inline const Pixel* pixel_at(const View& view, int x, int y) {
    return view.pixels + (y - view.area.y0) * view.stride + (x - view.area.x0);
}

}  // namespace fastdl
