#include "jpeg/direct.h"

#include <array>

namespace fastdl {
namespace {

using Entries = SymbolEntries;

// A chunk is checked against the end of the data only once it is done.
constexpr size_t SLACK = CHUNK_BLOCKS * 64 * Entries::MAX_BITS / 8 + 16;

// The row and column, as 8 * row + column, of each coefficient in the order of the file.
constexpr std::array<uint8_t, 64> ZIGZAG = [] {
    std::array<uint8_t, 64> order{};
    for (int diagonal = 0, k = 0; diagonal < 15; ++diagonal)
        for (int i = 0; i <= diagonal; ++i)
            if (const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row; row < 8 && column < 8)
                order[k++] = uint8_t(8 * row + column);
    return order;
}();

int place_in_quad(int k) { return ZIGZAG[k] / 8 * QUAD_ROW + ZIGZAG[k] % 8; }

// Every entry, even one that is stale or stands for no code, moves a lane on by a few bits and at least one coefficient.
bool fill_entries(ByteSpan codes, bool dc, int table, Entries& entries) {
    constexpr int SHORT = Entries::SHORT_WINDOW, LONG = Entries::LONG_WINDOW;
    std::fill_n(entries.minus_bits + (table << SHORT), 1 << SHORT, 0);
    int first_long = -1;
    bool fits = true;
    const bool valid = for_each_code(codes, [&](int symbol, int code, int length) {
        // A value's first bit gives its sign, so it counts as part of the code.
        const int size = symbol & 15, signed_length = length + (size > 0);
        const bool ends = !dc && ends_block(symbol), is_long = length >= SHORT;
        if (is_long && first_long < 0) first_long = code << (LONG - length);
        const int span = 1 << ((is_long ? LONG : SHORT) - signed_length);
        int at = (code << (signed_length - length)) * span - (is_long ? first_long : 0);
        if (length + size > Entries::MAX_BITS || (is_long && at + 2 * span > Entries::LONG_ENTRIES)) fits = false;
        if (!fits) return;
        at += is_long ? Entries::LONG_START + table * Entries::LONG_ENTRIES : table << SHORT;
        const int count = size ? 2 * span : span;
        std::fill_n(entries.minus_bits + at, count, -(length + size));
        std::fill_n(entries.advance + at, count, dc || ends ? 1 : (symbol >> 4) + 1);
        std::fill_n(entries.finish + at, count, ends ? 63 : 0);
        std::fill_n(entries.offset + at, span, 1 - (1 << size) - (code << size));
        std::fill_n(entries.offset + at + span, count - span, -(code << size));
    });
    entries.first_long[table] = uint32_t(first_long);
    return valid && fits;
}

}  // namespace

const DirectKernels* direct_kernels_for([[maybe_unused]] std::string_view instruction_set) {
#if defined(__x86_64__)
    for (const DirectKernels* kernels : {&avx512_direct_kernels, &avx2_direct_kernels})
        if (kernels->name == instruction_set && __builtin_cpu_supports("bmi2")) return kernels;
#endif
    return nullptr;
}

// libjpeg only repeats chroma samples in very narrow images, and where a block gives a single one.
bool DirectDecoder::takes(const ScanLayout& layout, int reduction) {
    if (layout.component_count == 1) return true;
    const ScanLayout::Component& luma = layout.components[0];
    if (!layout.surely_ycbcr || layout.components[1].blocks() > 1 || luma.across > 2 || luma.down > luma.across) return false;
    return luma.across == 1 || (layout.width >= 8 * reduction && (luma.down == 2 || reduction < 8));
}

bool DirectDecoder::prepare_tables(const ScanLayout& layout) {
    if (held_steps_.empty()) {
        std::fill_n(lanes_.entries.advance, Entries::COUNT, 1);
        std::fill_n(lanes_.entries.minus_bits, Entries::COUNT, -1);
        held_steps_ = {0};
    }
    int tables[2][MAX_COMPONENTS] = {};
    for (int ac = 0; ac < 2; ++ac) {
        for (int c = 0; c < layout.component_count; ++c) {
            const auto kind = ac ? &ScanLayout::Component::ac : &ScanLayout::Component::dc;
            const ByteSpan codes = layout.components[c].*kind;
            const int table = tables[ac][c] = 2 * layout.first_with(c, kind) + ac;
            std::vector<uint8_t>& held = held_tables_[table];
            if (std::equal(held.begin(), held.end(), codes.data, codes.data + codes.size)) continue;
            held.clear();
            if (!fill_entries(codes, !ac, table, lanes_.entries)) return false;
            held.assign(codes.data, codes.data + codes.size);
        }
    }
    prepare_steps(layout, tables[0], tables[1]);
    return true;
}

// In a chunk, each component has its rows of blocks one after another.
void DirectDecoder::prepare_steps(const ScanLayout& layout, const int* dc_tables, const int* ac_tables) {
    std::vector<int> shape;
    mcu_blocks_ = 0;
    for (int c = 0; c < layout.component_count; ++c) {
        shape.insert(shape.end(), {layout.components[c].across, layout.components[c].down, dc_tables[c], ac_tables[c]});
        mcu_blocks_ += layout.components[c].blocks();
    }
    if (shape == held_steps_) return;
    held_steps_ = shape;
    chunk_mcus_ = CHUNK_BLOCKS / mcu_blocks_ / QUAD * QUAD;
    RowLanes::Step* step = lanes_.steps + CHUNK_START;
    for (int mcu = 0; mcu < chunk_mcus_; ++mcu) {
        for (int c = 0, first = 0; c < layout.component_count; first += chunk_mcus_ * layout.components[c++].blocks()) {
            planes_[c].first_quad = first / QUAD;
            for (int b = 0, across = layout.components[c].across; b < layout.components[c].blocks(); ++b) {
                const int block = first + (b / across * chunk_mcus_ + mcu) * across + b % across;
                step->table = uint16_t(dc_tables[c] << Entries::SHORT_WINDOW);
                for (int k = 0; k < 64; ++k)
                    *++step = {uint16_t(block / QUAD * QUAD_SIZE + block % QUAD * 8 + place_in_quad(k)),
                               uint16_t(ac_tables[c] << Entries::SHORT_WINDOW)};
            }
        }
    }
}

void DirectDecoder::prepare_planes(const DirectKernels& kernels, const ScanLayout& layout, int reduction, Rect mcus) {
    size_t starts[MAX_COMPONENTS + 1] = {};
    for (int c = 0; c < layout.component_count; ++c) {
        const ScanLayout::Component& component = layout.components[c];
        Plane& plane = planes_[c];
        // At a reduced scale, libjpeg makes larger blocks of 4:2:0 chroma instead of upsampling it.
        const int scale = c && reduction > 1 && layout.components[0].down == 2 ? reduction / 2 : reduction;
        plane.block_size = 8 / scale, plane.inverse_dct = kernels.inverse_dct[__builtin_ctz(scale)];
        plane.stride = padded(width(mcus) * component.across * plane.block_size) + ROW_PADDING;
        starts[c + 1] = starts[c] + plane.stride * height(mcus) * component.down * plane.block_size;
        for (int k = 0; k < 64; ++k) {
            const uint8_t* table = component.quantization.data;
            const int step = component.quantization.size > 64 ? big16(table + 2 * k) : table[k];
            for (int block = 0; block < QUAD; ++block) plane.quantization[place_in_quad(k) + 8 * block] = int16_t(step);
        }
    }
    uint8_t* samples = samples_.take<uint8_t>(starts[layout.component_count]);
    for (int c = 0; c < layout.component_count; ++c) planes_[c].samples = samples + starts[c];
}

// From bits to planes of samples. Each lane follows a row, and then takes the next that is free.
class DirectDecoder::Pass {
public:
    Pass(DirectDecoder& decoder, const DirectKernels& kernels, const ScanLayout& layout, const SeekIndex& index, SeekIndex::Band band, Rect mcus)
        : decoder_(decoder), lanes_(decoder.lanes_), kernels_(kernels), layout_(layout), index_(index), band_(band), mcus_(mcus) {}

    bool run() {
        std::memset(lanes_.coefficients, 0, sizeof lanes_.coefficients);
        int active = std::min(ROW_LANES, height(mcus_)), next_row = mcus_.y0;
        for (int lane = 0; lane < active; ++lane)
            if (!start_row(lane, next_row++)) return false;
        while (active) {
            const int lane = kernels_.read_symbols(lanes_, active, band_.bare.data);
            if (!finish_chunk(lane)) return false;
            if (chunks_[lane].column < mcus_.x1) start_chunk(lane);
            else if (next_row == mcus_.y1) move_lane(--active, lane);
            else if (!start_row(lane, next_row++)) return false;
        }
        return true;
    }

private:
    bool start_row(int lane, int row) {
        const SeekPoint point = index_.point(row * layout_.columns + mcus_.x0);
        if ((lanes_.position[lane] = point.position - band_.origin) > 8 * band_.bare.size) return false;
        chunks_[lane] = {row, mcus_.x0, 0, {point.dc[0], point.dc[1], point.dc[2]}};
        start_chunk(lane);
        return true;
    }

    void start_chunk(int lane) {
        Chunk& chunk = chunks_[lane];
        const int since_restart = (chunk.row * layout_.columns + chunk.column) % layout_.restart_interval;
        if (!since_restart) {
            lanes_.position[lane] = restarted({lanes_.position[lane], {}}).position;
            std::fill_n(chunk.dc, MAX_COMPONENTS, 0);
        }
        chunk.count = std::min({decoder_.chunk_mcus_, mcus_.x1 - chunk.column, layout_.restart_interval - since_restart});
        lanes_.progress[lane] = CHUNK_START;
        lanes_.goal[lane] = CHUNK_START + 64 * chunk.count * decoder_.mcu_blocks_;
    }

    bool finish_chunk(int lane) {
        if (lanes_.progress[lane] != lanes_.goal[lane] || lanes_.position[lane] > 8 * band_.bare.size) return false;
        Chunk& chunk = chunks_[lane];
        int16_t* const coefficients = lanes_.coefficients[lane];
        for (int c = 0, first = 1; c < layout_.component_count; first += layout_.components[c++].blocks()) {
            int16_t dc = int16_t(chunk.dc[c]);
            for (int mcu = 0, blocks = layout_.components[c].blocks(); mcu < chunk.count; ++mcu) {
                for (int b = 0; b < blocks; ++b) {
                    int16_t& value = coefficients[lanes_.steps[64 * (first + mcu * decoder_.mcu_blocks_ + b)].place];
                    value = dc = int16_t(dc + value);
                }
            }
            chunk.dc[c] = dc;
        }
        for (int c = 0; c < layout_.component_count; ++c) {
            const Plane& plane = decoder_.planes_[c];
            const int across = layout_.components[c].across, down = layout_.components[c].down;
            for (int row = 0; row < down; ++row) {
                const size_t x = (chunk.column - mcus_.x0) * across, y = (chunk.row - mcus_.y0) * down + row;
                if (!plane.inverse_dct(coefficients + plane.first_quad * QUAD_SIZE + row * decoder_.chunk_mcus_ * across * 64, chunk.count * across,
                                       plane.quantization, plane.samples + (y * plane.stride + x) * plane.block_size, plane.stride))
                    return false;
            }
        }
        chunk.column += chunk.count;
        return true;
    }

    void move_lane(int from, int to) {
        if (from == to) return;
        chunks_[to] = chunks_[from];
        lanes_.position[to] = lanes_.position[from], lanes_.progress[to] = lanes_.progress[from], lanes_.goal[to] = lanes_.goal[from];
        std::memcpy(lanes_.coefficients[to], lanes_.coefficients[from], sizeof lanes_.coefficients[to]);
    }

    DirectDecoder& decoder_;
    RowLanes& lanes_;
    const DirectKernels& kernels_;
    const ScanLayout& layout_;
    const SeekIndex& index_;
    const SeekIndex::Band band_;
    const Rect mcus_;
    Chunk chunks_[ROW_LANES];
};

void DirectDecoder::convert(const DirectKernels& kernels, const ScanLayout& layout, Rect area, int skipped_mcus, Pixel* out, int stride) {
    const int count = width(area), room = padded(count) + 2 * ROW_PADDING;
    uint8_t* const rows = rows_.take<uint8_t>(2 * room + sizeof(uint16_t) * (room + ROW_PADDING));
    const auto row = [&](int c, int y) {
        return planes_[c].samples + y * planes_[c].stride + skipped_mcus * layout.components[c].across * planes_[c].block_size;
    };
    const bool grey = layout.component_count == 1, same_blocks = !grey && planes_[0].block_size == planes_[1].block_size;
    const bool across = same_blocks && layout.components[0].across == 2, down = same_blocks && layout.components[0].down == 2;
    if (grey) std::fill_n(rows, 2 * room, 128);
    for (int y = 0; y < height(area); ++y, out += stride) {
        const int near = down ? y / 2 : y, far = down ? std::clamp(y % 2 ? near + 1 : near - 1, 0, (height(area) - 1) / 2) : y;
        const uint8_t* chroma[] = {rows, rows + room};
        for (int c = 1; c < layout.component_count; ++c) {
            if (across) kernels.upsample(row(c, near), row(c, far), (count + 1) / 2, down, reinterpret_cast<uint16_t*>(rows + 2 * room), rows + (c - 1) * room);
            else chroma[c - 1] = row(c, y);
        }
        kernels.to_rgb(row(0, y), chroma[0], chroma[1], count, out);
    }
}

bool DirectDecoder::decode(const DirectKernels& kernels, const ScanLayout& layout, ByteSpan stored, int reduction, Rect area, Pixel* out, int stride) {
    const Rect wanted = layout.mcus_of(area, reduction);
    SeekIndex index;
    SeekIndex::Band band;
    if (!takes(layout, reduction) || !index.open(stored, layout) || !prepare_tables(layout) ||
        !index.read_rows(wanted.y0, wanted.y1, SLACK, band_, band))
        return false;
    const Rect mcus{index.mcu_with_point(wanted.x0), wanted.y0, wanted.x1, wanted.y1};
    prepare_planes(kernels, layout, reduction, mcus);
    if (!Pass(*this, kernels, layout, index, band, mcus).run()) return false;
    convert(kernels, layout, area, wanted.x0 - mcus.x0, out, stride);
    return true;
}

}  // namespace fastdl
