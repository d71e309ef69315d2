// EXIF orientations: between a JPEG's stored pixels and the upright picture.
#pragma once

#include "io/buffer.h"
#include "render/rect.h"

namespace fastdl {

struct Orientation {
    bool transposed, mirrored_x, mirrored_y;  // the mirrors are along the upright axes
    int upright_width, upright_height;

    Orientation(int exif, int stored_width, int stored_height)
        : transposed(exif >= 5),
          mirrored_x(exif == 2 || exif == 3 || exif == 6 || exif == 7),
          mirrored_y(exif == 3 || exif == 4 || exif == 7 || exif == 8),
          upright_width(transposed ? stored_height : stored_width),
          upright_height(transposed ? stored_width : stored_height) {}

    Rect stored(Rect r) const {
        if (mirrored_x) r = {upright_width - r.x1, r.y0, upright_width - r.x0, r.y1};
        if (mirrored_y) r = {r.x0, upright_height - r.y1, r.x1, upright_height - r.y0};
        return transposed ? Rect{r.y0, r.x0, r.y1, r.x1} : r;
    }

    // The upright `area`, from pixels that cover stored(area).
    View upright(const View& from, Rect area, Buffer& buffer) const {
        if (!transposed && !mirrored_x && !mirrored_y) return from;
        const Rect corner = stored({area.x0, area.y0, area.x0 + 1, area.y0 + 1});
        const Pixel* origin = pixel_at(from, corner.x0, corner.y0);
        const long long right = (transposed ? from.stride : 1) * (mirrored_x ? -1 : 1);
        const long long down = (transposed ? 1 : from.stride) * (mirrored_y ? -1 : 1);
        const long long columns = width(area), rows = height(area);
        Pixel* out = buffer.take<Pixel>(columns * rows);
        constexpr long long STRIP = 64;  // columns whose cache lines stay loaded from row to row
        for (long long left = 0; left < columns; left += STRIP)
            for (long long y = 0; y < rows; ++y)
                for (long long x = left; x < std::min(left + STRIP, columns); ++x)
                    out[y * columns + x] = origin[x * right + y * down];
        return {out, columns, area};
    }
};

}  // namespace fastdl
