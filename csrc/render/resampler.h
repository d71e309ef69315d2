#pragma once

#include <vector>

#include "io/buffer.h"
#include "render/axis_taps.h"

namespace fastdl {

// Produces the rows of a resample stage by the fastest method that its map allows.
class Resampler {
public:
    // `stage` and its tiles must outlive the calls to row().
    void start(const Resample& stage, Rect output, const Kernels& kernels);
    // Rows are asked for in order. Writes padded(width(output)) pixels at most.
    void row(int y, Pixel* out);

private:
    enum class Method { REFERENCE, FILL, COPY, PICK, PICK_ALONG_LINE, SEPARABLE, WARP, WARP_WITHIN };

    template <class T>  // Taps or PillowTaps
    void prepare_taps();
    void prepare_columns();
    void prepare_canvas(int edge);
    void prepare_picks();
    void pick_row(Pixel* out);
    void pick_along_line(int y, Pixel* out) const;
    void separable_row(int y, Pixel* out);
    void prefetch_after(const View& tile, int y) const;
    void read_canvas(int edge, int y, int x0, int x1, Pixel* out) const;

    const Resample* stage_;
    const Kernels* kernels_;
    Rect output_;
    Method method_;

    AxisTaps across_, down_;
    ColumnTable columns_;
    int read_x0_, read_x1_;  // the canvas columns that the table reads
    Pixel* canvas_row_;
    Word* filtered_;  // a ring of horizontally filtered canvas rows
    std::vector<int> filtered_y_;
    std::vector<const Word*> tap_rows_;
    View canvas_;
    int* picks_;  // for each output column, a position in `canvas_row_`
    bool forwards_, backwards_;
    NearestSteps rows_{0, 0, 0};

    Buffer starts_, offsets_, weights_, pixels_, ring_;
};

}  // namespace fastdl
