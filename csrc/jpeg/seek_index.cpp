#include "jpeg/seek_index.h"

#include <algorithm>

namespace fastdl {
namespace {

constexpr size_t LANDMARK_SPACING = 2048, HEAD_SIZE = 2 * sizeof(uint32_t);
// A point has its position in the bits that the DC values leave.
constexpr int POSITION_SHIFT = MAX_COMPONENTS * DC_BITS;
constexpr size_t MAX_CODED_SIZE = size_t(1) << (64 - POSITION_SHIFT - 3);
// Some encoders flush a whole word at the end. libjpeg's warning about so few bytes is harmless.
constexpr size_t MAX_SPARE_BYTES = 8;

template <class T>
T load(const uint8_t* array, size_t index) {
    T value;
    std::memcpy(&value, array + index * sizeof value, sizeof value);
    return value;
}

template <class T>
void append(std::vector<uint8_t>& out, const T* values, size_t count) {
    out.insert(out.end(), reinterpret_cast<const uint8_t*>(values), reinterpret_cast<const uint8_t*>(values + count));
}

uint64_t packed(const SeekPoint& point) {
    uint64_t word = point.position;
    for (int c = MAX_COMPONENTS; c--;) word = word << DC_BITS | unsigned(point.dc[c] + DC_BIAS);
    return word;
}

// A cut walks from the points to its edges. This keeps the index near 4% of the file, and lower where
// rows are so long that more points would save little.
int spacing_for(const ScanLayout& layout, size_t bare_size) {
    constexpr size_t BYTES_FOR_POINT = 200, MAX_POINTS_IN_ROW = 32;
    const size_t points = std::clamp<size_t>(bare_size / layout.rows / BYTES_FOR_POINT, 1, MAX_POINTS_IN_ROW);
    return int((layout.columns + points - 1) / points);
}

}  // namespace

std::vector<uint8_t> build_seek_index(const ScanLayout& layout, Walker& walker, Buffer& scratch) {
    const ByteSpan coded = layout.coded;
    if (coded.size >= MAX_CODED_SIZE || !walker.prepare(layout)) return {};

    uint8_t* const start = scratch.take<uint8_t>(coded.size + LANDMARK_SPACING + Walker::SLACK);
    uint8_t* end = start;
    std::vector<uint32_t> landmarks;
    std::vector<Unstuffer::Restart> restarts;
    const size_t intervals = (layout.mcus() + layout.restart_interval - 1) / layout.restart_interval;
    Unstuffer source{coded.data, coded.data + coded.size, &restarts};
    do {
        landmarks.push_back(uint32_t(source.next - coded.data));
        end = source.fill(end, end + LANDMARK_SPACING);
    } while (end == start + landmarks.size() * LANDMARK_SPACING && restarts.size() < intervals);
    if (source.end - source.next < 2 || big16(source.next) != (0xff00 | EOI) || restarts.size() + 1 != intervals) return {};
    const ByteSpan bare{start, size_t(end - start)};

    const int spacing = spacing_for(layout, bare.size);
    std::vector<uint64_t> points;
    SeekPoint at{};
    for (int mcu = 0, next_point = 0, next_restart = layout.restart_interval, passed = 0; mcu < layout.mcus();) {
        if (mcu == next_point) {
            points.push_back(packed(at));
            next_point += std::min(spacing, layout.columns - mcu % layout.columns);
        }
        if (mcu == next_restart) {
            at = restarted(at);
            if (restarts[passed].place != start + at.position / 8 || restarts[passed].number != passed % 8) return {};
            next_restart += layout.restart_interval, ++passed;
        }
        const int stop = std::min(next_point, next_restart);
        if (!walker.skip_mcus(bare, at, stop - mcu)) return {};
        mcu = stop;
    }
    if (bare.size - (at.position + 7) / 8 > MAX_SPARE_BYTES) return {};
    points.push_back(packed(at));

    std::vector<uint8_t> stored;
    const uint32_t head[] = {uint32_t(spacing), uint32_t(bare.size)};
    append(stored, head, 2), append(stored, points.data(), points.size()), append(stored, landmarks.data(), landmarks.size());
    return stored;
}

bool SeekIndex::open(ByteSpan stored, const ScanLayout& layout) {
    if (stored.size < HEAD_SIZE) return false;
    const uint32_t spacing = load<uint32_t>(stored.data, 0);
    bare_size_ = load<uint32_t>(stored.data, 1);
    if (!spacing || spacing > uint32_t(layout.columns) || bare_size_ > layout.coded.size) return false;
    layout_ = &layout, spacing_ = int(spacing), points_in_row_ = (layout.columns + spacing_ - 1) / spacing_;
    const size_t points = (size_t(layout.rows) * points_in_row_ + 1) * sizeof(uint64_t);
    if (stored.size != HEAD_SIZE + points + (bare_size_ / LANDMARK_SPACING + 1) * sizeof(uint32_t)) return false;
    points_ = stored.data + HEAD_SIZE, landmarks_ = points_ + points;
    return true;
}

SeekPoint SeekIndex::point(int mcu) const {
    uint64_t word = load<uint64_t>(points_, mcu / layout_->columns * points_in_row_ + mcu % layout_->columns / spacing_);
    SeekPoint point;
    for (int& dc : point.dc) dc = int(word % (1 << DC_BITS)) - DC_BIAS, word >>= DC_BITS;
    point.position = word;
    return point;
}

bool SeekIndex::read_rows(int first, int last, size_t slack, Buffer& scratch, Band& band) const {
    const size_t landmark = point(first * layout_->columns).position / 8 / LANDMARK_SPACING;
    const size_t from = landmark * LANDMARK_SPACING, to = (point(last * layout_->columns).position + 7) / 8;
    if (from > to || to > bare_size_) return false;
    const ByteSpan coded = layout_->coded;
    const size_t offset = load<uint32_t>(landmarks_, landmark), size = to - from;
    if (offset > coded.size) return false;
    uint8_t* bare = scratch.take<uint8_t>(size + slack);
    band = {{bare, size}, 8 * from};
    return Unstuffer{coded.data + offset, coded.data + coded.size}.fill(bare, bare + size) == bare + size;
}

}  // namespace fastdl
