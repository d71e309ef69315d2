// The records of a plan. Planners fill them in Numba, through dtypes made from these structs.
// No includes: a GPU compiler without a standard library must be able to read this file.
#pragma once

namespace fastdl {

enum StageKind : int {
    // These start a new image. All but the first read the whole of the image before.
    RESAMPLE, CONTRAST, SHARPNESS, AUTOCONTRAST, EQUALIZE,
    // These change the newest image in place.
    POSTERIZE, SOLARIZE, HSV, BLEND, BRIGHTNESS, SATURATION, HUE,
    // This changes the output's elements, so only more of its kind may follow.
    ERASE,
};

constexpr bool starts_image(int kind) { return kind <= EQUALIZE; }
constexpr bool uses_tables(int kind) { return kind >= AUTOCONTRAST && kind <= SOLARIZE; }

enum Filter : int {
    BILINEAR, AREA,               // OpenCV's
    TRIANGLE, CUBIC, LANCZOS,     // Pillow's for resizing, which widen as the image shrinks
    NEAREST,                      // Pillow's
    WARP_BILINEAR, WARP_BICUBIC,  // Pillow's for affine maps, which never mix in the fill colour
};

constexpr bool antialiased(int filter) { return filter >= TRIANGLE && filter <= LANCZOS; }

// What a filter sees outside the tiles: the fill colour, the nearest edge pixel, or a mirror image
// without or with the edge pixel repeated.
enum Edge : int { EDGE_FILL, EDGE_CLAMP, EDGE_REFLECT, EDGE_SYMMETRIC };

enum Layout : int { CHANNELS_FIRST, CHANNELS_LAST, CHANNELS_LAST_BGR };
enum Element : int { UINT8, FLOAT32, FLOAT16, BFLOAT16 };

// How the last image of a sample is written into its slot.
struct Output {
    int layout, element;
    int channels;                   // 3, or 1 for red alone
    float offsets[3], divisors[3];  // a floating-point element is (level + offset) / divisor
};

constexpr int MAX_HSV_GAIN = 127;  // times 255, it still fits 16 bits

struct Sample {
    int source_count, stage_count, tile_count;
};

struct Source {
    int input;          // position in the batch's list of files and arrays
    int width, height;  // upright, at full resolution
    int reduction;      // 1, 2, 4 or 8: the most that a decoder may shrink it by
};

// An image laid on a stage's canvas.
struct Tile {
    int image;           // a stage of the same sample, or ~n for its source n
    int x, y;            // where the image's first pixel lies
    int x0, y0, x1, y1;  // the part of the canvas that it covers; ends are exclusive
};

struct Stage {
    int kind;
    int width, height;
    int filter, edge;
    unsigned fill;  // R | G << 8 | B << 16
    int first_tile, tile_count;
    int other;  // BLEND: the stage that is mixed in
    // RESAMPLE: the 3x3 map from output to canvas, in which pixel i spans [i, i + 1).
    // HSV: three gains, then a whole number that is added to OpenCV's hue.
    // BLEND: this image's share. HUE: the shift, from 0 to 255.
    // POSTERIZE: the mask of bits to keep. SOLARIZE: the least level that is inverted.
    // ERASE: each channel's mean, then its standard deviation; `fill` is the seed, and a tile the rectangle.
    // Any other: Pillow's factor, and what is added before truncating.
    double values[9];
};

}  // namespace fastdl
