// The records of a plan. Planners fill them in Numba, through dtypes made from these structs.
// No includes: a GPU compiler without a standard library must be able to read this file.
#pragma once

namespace fastdl {

// A resample stage starts a new image. The pointwise stages after it change that image in place.
enum StageKind : int { RESAMPLE, HSV, BLEND };

enum Filter : int { BILINEAR, AREA };

// What a filter sees outside the tiles: the fill colour, or the nearest edge pixel.
enum Edge : int { EDGE_FILL, EDGE_CLAMP };

// How the last image of a sample is written into its slot.
enum Layout : int { CHANNELS_FIRST, CHANNELS_LAST, CHANNELS_LAST_BGR };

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
    // HSV: three gains. BLEND: this image's share.
    double values[9];
};

}  // namespace fastdl
