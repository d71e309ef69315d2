// The stages that keep an image's size: colour, statistics of the whole image, and sharpening.
#pragma once

#include "render/rect.h"

namespace fastdl {

// One such stage, ready to be applied to rows.
class Adjustment {
public:
    // `other` is the whole image before a stage that starts an image, or the image that BLEND mixes in.
    Adjustment(const Stage& stage, const View& other, const Kernels& kernels);

    // Changes the part of row `y` that lies in `area`. `spare` has room for a padded row.
    void apply(Rect area, int y, Pixel* row, Pixel* spare) const;

private:
    void count_levels(long long (*counts)[256]) const;
    void make_tables();

    const Stage& stage_;
    const View other_;
    const Kernels& kernels_;
    Pixel plain_ = 0;  // the colour that brightness and contrast move away from
    unsigned char tables_[3][256];
};

}  // namespace fastdl
