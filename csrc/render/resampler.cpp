#include "render/resampler.h"

#include <climits>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "render/sample_plan.h"

namespace fastdl {
namespace {

bool whole_shift(const float* m) {
    const auto whole = [](float x) { return x == std::floor(x) && std::abs(x) <= MAX_SIDE; };
    return m[0] == 1 && m[4] == 1 && whole(m[2]) && whole(m[5]);
}

}  // namespace

void Resampler::start(const Resample& stage, Rect output, const Kernels& kernels) {
    stage_ = &stage, output_ = output, kernels_ = &kernels;
    if (!kernels.lanes) {
        method_ = Method::REFERENCE;
    } else if (!stage.tile_count) {
        method_ = Method::FILL;
    } else if (whole_shift(stage.map) && stage.edge == EDGE_FILL && axis_aligned(stage.map) && stage.filter != NEAREST) {
        method_ = Method::COPY;
    } else if (stage.filter == NEAREST && axis_aligned(stage.exact)) {
        method_ = Method::PICK;
        prepare_picks();
    } else if (stage.filter == NEAREST) {
        method_ = Method::PICK_ALONG_LINE;
    } else if (stage.filter >= WARP_BILINEAR) {
        method_ = Method::WARP_WITHIN;
        prepare_canvas(EDGE_CLAMP);
    } else if (!axis_aligned(stage.map)) {
        method_ = Method::WARP;
        prepare_canvas(EDGE_FILL);
    } else {
        method_ = Method::SEPARABLE;
        antialiased(stage.filter) ? prepare_taps<PillowTaps>() : prepare_taps<Taps>();
        prepare_columns();
    }
}

void Resampler::row(int y, Pixel* out) {
    const float* map = stage_->map;
    switch (method_) {
        case Method::REFERENCE:
            for (int x = output_.x0; x < output_.x1; ++x) *out++ = resample_pixel(*stage_, x, y);
            break;
        case Method::FILL:
            std::fill_n(out, width(output_), stage_->fill);
            break;
        case Method::PICK:
            pick_row(out);
            break;
        case Method::PICK_ALONG_LINE:
            pick_along_line(y, out);
            break;
        case Method::WARP_WITHIN:
            kernels_->warp_within(canvas_, *stage_, output_.x0, y, width(output_), out);
            break;
        case Method::COPY:
            read_canvas(EDGE_FILL, y + int(map[5]), output_.x0 + int(map[2]), output_.x1 + int(map[2]), out);
            break;
        case Method::SEPARABLE:
            separable_row(y, out);
            break;
        case Method::WARP:
            kernels_->warp(canvas_, map, output_.x0, y, width(output_), out);
            break;
    }
}

// The CPU does not foresee the jump from row to row; without this, a mosaic takes a fifth longer.
FASTDL_PIXEL void Resampler::prefetch_after(const View& tile, int y) const {
    y += stage_->map[4] < 0 ? -2 : 2;
    if (y >= tile.area.y0 && y < tile.area.y1) prefetch(pixel_at(tile, tile.area.x0, y), width(tile.area) * sizeof(Pixel));
}

// Filters read a row that is assembled from the tiles, so they blend across seams as on a real canvas.
void Resampler::read_canvas(int edge, int y, int x0, int x1, Pixel* out) const {
    const Resample& stage = *stage_;
    if (edge == EDGE_CLAMP) {
        const View& tile = stage.tiles[0];
        const Pixel* row = pixel_at(tile, tile.area.x0, clamp_index(y, tile.area.y0, tile.area.y1));
        const int begin = std::clamp(tile.area.x0, x0, x1), end = std::clamp(tile.area.x1, x0, x1);
        std::fill(out, out + (begin - x0), row[0]);
        if (begin < end) std::copy_n(row + (begin - tile.area.x0), end - begin, out + (begin - x0));
        std::fill(out + (end - x0), out + (x1 - x0), row[width(tile.area) - 1]);
        prefetch_after(tile, y);
        return;
    }
    int written = x0;  // everything left of this has its colour
    for (int t = 0; t < stage.tile_count; ++t) {
        const View& tile = stage.tiles[t];
        const Rect part = overlap(tile.area, {x0, y, x1, y + 1});
        if (empty(part)) continue;
        if (written < part.x0) std::fill(out + (written - x0), out + (part.x0 - x0), stage.fill);
        std::copy_n(pixel_at(tile, part.x0, y), width(part), out + (part.x0 - x0));
        written = std::max(written, part.x1);
        prefetch_after(tile, y);
    }
    std::fill(out + (written - x0), out + (x1 - x0), stage.fill);
}

template <class T>
void Resampler::prepare_taps() {
    across_.cover<T>(*stage_, 0, output_.x0, output_.x1);
    down_.cover<T>(*stage_, 1, output_.y0, output_.y1);
}

void Resampler::prepare_columns() {
    const Resample& stage = *stage_;
    const auto column = [&](int x) { return std::min(x, output_.x1 - 1); };
    const int leftmost = across_.first(output_.x0), rightmost = across_.first(output_.x1 - 1);
    const int lanes = kernels_->lanes, groups = (width(output_) + lanes - 1) / lanes, taps = across_.count();
    read_x0_ = std::min(leftmost, rightmost);
    read_x1_ = std::max(leftmost, rightmost) + taps;

    int* starts = starts_.take<int>(groups);
    int* offsets = offsets_.take<int>(size_t(groups) * lanes);
    Word* weights = weights_.take<Word>(size_t(groups) * taps * lanes);
    columns_ = {groups, taps, antialiased(stage.filter), 0, starts, offsets, weights};
    for (int group = 0; group < groups; ++group, offsets += lanes, weights += taps * lanes) {
        const int x = output_.x0 + group * lanes;
        const int start = std::min(across_.first(x), across_.first(column(x + lanes - 1)));
        starts[group] = start - read_x0_;
        for (int lane = 0; lane < lanes; ++lane) {
            const Word* own = across_.weights(column(x + lane));
            offsets[lane] = across_.first(column(x + lane)) - start;
            columns_.span = std::max(columns_.span, offsets[lane] + 1);
            for (int tap = 0; tap < taps; ++tap) weights[tap * lanes + lane] = own[tap];
        }
    }

    const int rows = down_.count();
    canvas_row_ = pixels_.take<Pixel>(read_x1_ - read_x0_ + READ_SLACK);
    filtered_ = ring_.take<Word>(size_t(rows) * groups * lanes * 3);
    filtered_y_.assign(rows, INT_MIN);
    tap_rows_.resize(rows);
}

void Resampler::separable_row(int y, Pixel* out) {
    const int first = down_.first(y), count = down_.count();
    // Where an image is enlarged, a row often needs just what the one before did.
    if (y == output_.y0 || first != down_.first(y - 1)) {
        int slot = (first % count + count) % count;
        for (int tap = 0; tap < count; ++tap, slot = slot + 1 < count ? slot + 1 : 0) {
            Word* filtered = filtered_ + size_t(slot) * columns_.groups * kernels_->lanes * 3;
            if (filtered_y_[slot] != first + tap) {
                filtered_y_[slot] = first + tap;
                read_canvas(stage_->edge, first + tap, read_x0_, read_x1_, canvas_row_);
                kernels_->filter_across(canvas_row_, columns_, filtered);
            }
            tap_rows_[tap] = filtered;
        }
    }
    kernels_->filter_down(tap_rows_.data(), down_.weights(y), count, columns_, out);
}

void Resampler::prepare_picks() {
    const Resample& stage = *stage_;
    NearestSteps across(stage.exact[0], stage.exact[2], output_.x0);
    rows_ = NearestSteps(stage.exact[4], stage.exact[5], output_.y0);
    const Rect tile = stage.tiles[0].area;
    picks_ = offsets_.take<int>(width(output_));
    forwards_ = backwards_ = true;
    for (int x = 0; x < width(output_); ++x) {
        picks_[x] = edge_index(stage.edge, across.next(), stage.bounds.x0, stage.bounds.x1);
        forwards_ &= picks_[x] == picks_[0] + x, backwards_ &= picks_[x] == picks_[0] - x;
    }
    // Unless the picks are one run, the row is read with one pixel of the fill colour on each side.
    const bool run = forwards_ || backwards_;
    read_x0_ = run ? std::min(picks_[0], picks_[width(output_) - 1]) : tile.x0 - 1;
    read_x1_ = run ? read_x0_ + width(output_) : tile.x1 + 1;
    for (int x = 0; x < width(output_); ++x) picks_[x] = clamp_index(picks_[x], read_x0_, read_x1_) - read_x0_;
    canvas_row_ = pixels_.take<Pixel>(read_x1_ - read_x0_);
}

void Resampler::pick_row(Pixel* out) {
    const int y = edge_index(stage_->edge, rows_.next(), stage_->bounds.y0, stage_->bounds.y1), count = width(output_);
    read_canvas(EDGE_FILL, y, read_x0_, read_x1_, forwards_ ? out : canvas_row_);
    if (forwards_) return;
    if (backwards_) return kernels_->reverse(canvas_row_, count, out);
    const Pixel* __restrict row = canvas_row_;
    const int* __restrict picks = picks_;
    for (int x = 0; x < count; ++x) out[x] = row[picks[x]];
}

void Resampler::pick_along_line(int y, Pixel* __restrict out) const {
    const NearestLine across(stage_->exact), down(stage_->exact + 3);
    const View tile = stage_->tiles[0];
    const auto outside = [&](int x) {
        const long long u = across.at(x, y), v = down.at(x, y);
        return u < tile.area.x0 || u >= tile.area.x1 || v < tile.area.y0 || v >= tile.area.y1;
    };
    // A line enters a rectangle once, so only its ends need testing.
    int begin = output_.x0, end = output_.x1;
    for (; begin < end && outside(begin); ++begin) out[begin - output_.x0] = stage_->fill;
    for (; begin < end && outside(end - 1); --end) out[end - 1 - output_.x0] = stage_->fill;
    const long long corner = tile.area.y0 * tile.stride + tile.area.x0;
    out += begin - output_.x0;
    for (int x = begin; x < end; ++x) *out++ = tile.pixels[down.at(x, y) * tile.stride + across.at(x, y) - corner];
}

void Resampler::prepare_canvas(int edge) {
    Rect area{};
    for (int t = 0; t < stage_->tile_count; ++t) area = hull(area, stage_->tiles[t].area);
    area = grown(area, 2, 2);
    const long long stride = width(area);
    if (stride * height(area) > INT_MAX) throw std::length_error("the canvas is too large to rotate");
    Pixel* pixels = pixels_.take<Pixel>(stride * height(area));
    for (int y = area.y0; y < area.y1; ++y) read_canvas(edge, y, area.x0, area.x1, pixels + (y - area.y0) * stride);
    canvas_ = {pixels, stride, area};
}

}  // namespace fastdl
