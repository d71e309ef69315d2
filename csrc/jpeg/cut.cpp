#include "jpeg/cut.h"

#include <algorithm>

#include "jpeg/turbo.h"

namespace fastdl {
namespace {

// A DC table with a code for every category. An optimised table has only those that the file uses.
struct DcCodes {
    uint8_t table[MAX_CODE_LENGTH + 256 + DC_CATEGORIES];
    size_t size;
    struct {
        int bits, length;
    } codes[DC_CATEGORIES] = {};

    // Codes of the greatest length come last, so adding some leaves the others as they are. False if there is no room.
    bool complete(ByteSpan given) {
        std::copy_n(given.data, size = given.size, table);
        for (int category = 0; category < DC_CATEGORIES; ++category) {
            if (std::count(given.data + MAX_CODE_LENGTH, given.data + given.size, category)) continue;
            table[size++] = uint8_t(category);
            if (size >= MAX_CODE_LENGTH + 256) return false;
            ++table[MAX_CODE_LENGTH - 1];
        }
        return for_each_code({table, size}, [&](int symbol, int bits, int length) {
            if (symbol < DC_CATEGORIES) codes[symbol] = {bits, length};
        });
    }

    void write(int difference, BitWriter& out) const {
        const int category = difference ? 32 - __builtin_clz(std::abs(difference)) : 0;
        const unsigned value = unsigned(difference - (difference < 0)) & ((1 << category) - 1);
        out.put(uint64_t(codes[category].bits) << category | value, codes[category].length + category);
    }
};

bool complete_dc_tables(const ScanLayout& layout, DcCodes* tables) {
    for (int c = 0; c < layout.component_count; ++c)
        if (!tables[c].complete(layout.components[c].dc)) return false;
    return true;
}

// Joins runs of MCUs, taken in the file's order, into one stream.
class Joiner {
public:
    Joiner(const ScanLayout& layout, const SeekIndex& index, SeekIndex::Band band, const Walker& walker, const DcCodes* dc_codes, uint8_t* out)
        : layout_(layout), index_(index), band_(band), walker_(walker), dc_codes_(dc_codes), out_(out) {}

    // MCUs [first, last) of one row.
    bool add(int first, int last) {
        if (!seek(first)) return false;
        while (mcu_ < last) {
            const int stop = std::min(last, next_restart());
            if (!add_first_mcu()) return false;
            const size_t from = at_.position;
            if (!seek(stop)) return false;
            out_.copy(band_.bare.data, from, at_.position);
            std::copy_n(at_.dc, MAX_COMPONENTS, written_dc_);
        }
        return true;
    }

    uint8_t* finish() { return out_.finish(); }

private:
    int next_restart() const { return mcu_ - mcu_ % layout_.restart_interval + layout_.restart_interval; }
    bool in_band() const { return at_.position <= 8 * band_.bare.size; }
    void restart_if_due() {
        if (mcu_ % layout_.restart_interval == 0) at_ = restarted(at_);
    }

    // Never goes back, even with a false index, so the output is no longer than the band.
    bool seek(int mcu) {
        if (const int nearest = index_.mcu_with_point(mcu); nearest > mcu_) {
            SeekPoint point = index_.point(nearest);
            if (point.position < band_.origin + at_.position) return false;
            point.position -= band_.origin;
            at_ = point, mcu_ = nearest;
        }
        while (mcu_ < mcu) {
            const int stop = std::min(mcu, next_restart());
            restart_if_due();
            if (!walker_.skip_mcus(band_.bare, at_, stop - mcu_)) return false;
            mcu_ = stop;
        }
        return in_band();
    }

    // A DC value is coded as its difference from the one before, which in the cut is another.
    bool add_first_mcu() {
        restart_if_due();
        const uint8_t* bare = band_.bare.data;
        for (int c = 0; c < layout_.component_count; ++c) {
            if (!walker_.skip_dc(bare, at_, c)) return false;
            dc_codes_[c].write(at_.dc[c] - written_dc_[c], out_);
            const size_t from = at_.position;
            if (!walker_.skip_ac(bare, at_, c)) return false;
            for (int block = 1; block < layout_.components[c].blocks(); ++block)
                if (!walker_.skip_dc(bare, at_, c) || !walker_.skip_ac(bare, at_, c)) return false;
            if (!in_band()) return false;
            out_.copy(bare, from, at_.position);
        }
        ++mcu_;
        return true;
    }

    const ScanLayout& layout_;
    const SeekIndex& index_;
    const SeekIndex::Band band_;
    const Walker& walker_;
    const DcCodes* dc_codes_;
    BitWriter out_;
    int mcu_ = -1;    // the next
    SeekPoint at_{};  // in the band
    int written_dc_[MAX_COMPONENTS] = {};
};

uint8_t* put16(uint8_t* out, size_t value) { return *out++ = uint8_t(value >> 8), *out++ = uint8_t(value), out; }

uint8_t* write_table(int kind, int slot, ByteSpan table, uint8_t* out) {
    out = put16(put16(out, 0xff00 | DHT), 3 + table.size);
    *out++ = uint8_t(kind << 4 | slot);
    return std::copy_n(table.data, table.size, out);
}

// The file's own, with another size and complete DC tables, and without what has no effect on stored pixels.
uint8_t* write_head(const ScanLayout& layout, const DcCodes* dc_codes, Rect area, uint8_t* out) {
    out = put16(out, 0xff00 | SOI);
    Segment segment;
    for (size_t at = 2; next_segment(layout.head, at, segment);) {
        const int marker = segment.marker;
        for (int c = 0, dc_slots = 0, ac_slots = 0; marker == SOS && c < layout.component_count; ++c) {
            const ScanLayout::Component& component = layout.components[c];
            if (!(dc_slots >> component.dc_slot & 1)) out = write_table(0, component.dc_slot, {dc_codes[c].table, dc_codes[c].size}, out);
            if (!(ac_slots >> component.ac_slot & 1)) out = write_table(1, component.ac_slot, component.ac, out);
            dc_slots |= 1 << component.dc_slot, ac_slots |= 1 << component.ac_slot;
        }
        const bool frame = marker == SOF0 || marker == SOF1, colour_space = marker == APP0 || marker == APP14;
        if (!frame && !colour_space && marker != DQT && marker != SOS) continue;
        uint8_t* const start = out;
        out = std::copy(layout.head.data + segment.start, layout.head.data + at, out);
        if (frame) put16(put16(start + 5, height(area)), width(area));
    }
    return out;
}

}  // namespace

std::vector<uint8_t> Cutter::index(const ScanLayout& layout) {
    DcCodes dc_codes[MAX_COMPONENTS];
    return complete_dc_tables(layout, dc_codes) ? build_seek_index(layout, walker_, band_) : std::vector<uint8_t>();
}

ByteSpan Cutter::cut(const ScanLayout& layout, ByteSpan stored, Rect area, Buffer& out) {
    const Rect mcus = layout.mcus_of(area);
    SeekIndex index;
    SeekIndex::Band band;
    DcCodes dc_codes[MAX_COMPONENTS];
    if (!index.open(stored, layout) || !walker_.prepare(layout) || !complete_dc_tables(layout, dc_codes) ||
        !index.read_rows(mcus.y0, mcus.y1, Walker::SLACK, band_, band))
        return {};

    const size_t runs = size_t(height(mcus)) * (width(mcus) / layout.restart_interval + 2);
    uint8_t* const joined = joined_.take<uint8_t>(band.bare.size + runs * MAX_COMPONENTS * sizeof(uint32_t) + sizeof(uint64_t));
    Joiner joiner(layout, index, band, walker_, dc_codes, joined);
    for (int row = mcus.y0; row < mcus.y1; ++row)
        if (!joiner.add(row * layout.columns + mcus.x0, row * layout.columns + mcus.x1)) return {};
    const ByteSpan bare{joined, size_t(joiner.finish() - joined)};

    constexpr size_t TABLE_ROOM = 2 * MAX_COMPONENTS * (5 + sizeof DcCodes::table);
    uint8_t* const start = out.take<uint8_t>(layout.head.size + TABLE_ROOM + 2 * bare.size + 2 + TURBO_SLACK);
    uint8_t* const end = put16(stuff(bare, write_head(layout, dc_codes, area, start)), 0xff00 | EOI);
    std::fill_n(end, TURBO_SLACK, 0);
    return {start, size_t(end - start)};
}

}  // namespace fastdl
