#include "engine/image_file.h"

#include <cstring>

#include "jpeg/cut.h"

namespace fastdl {
namespace {

constexpr uint8_t END_MARKER[] = {0xff, 0xd9};
// Below this, finding an index costs about what it saves.
constexpr size_t MIN_INDEXED_SIZE = 2 << 10;
// The greatest shares of an image for which it pays to build an index for a cut, and to cut.
constexpr double MAX_SHARE_TO_INDEX = 0.75, MAX_SHARE_TO_CUT = 0.93;

// A region decode stops at the region's last row, and would miss damage below it. Whether a file is
// bad must not depend on the crop, so each that has no seek index is decoded to its end once, and remembered here.
// The table is shared with forked workers. Losing an entry costs only another check.
class SoundFiles {
public:
    bool contains(Stamp stamp) const {
        for (size_t way = 0; slots_ && way < WAYS; ++way)
            if (bucket(stamp)[way].load(std::memory_order_relaxed) == stamp.hash) return true;
        return false;
    }

    void add(Stamp stamp) {
        if (!slots_ || !stamp.settled) return;
        size_t way = 0;
        while (way + 1 < WAYS && bucket(stamp)[way].load(std::memory_order_relaxed)) ++way;
        bucket(stamp)[way].store(stamp.hash, std::memory_order_relaxed);
    }

private:
    using Slot = std::atomic<uint64_t>;
    static constexpr size_t WAYS = 8, BUCKETS = 1 << 18;

    static Slot* map() {
        void* p = mmap(nullptr, WAYS * BUCKETS * sizeof(Slot), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        return p == MAP_FAILED ? nullptr : static_cast<Slot*>(p);
    }
    Slot* bucket(Stamp stamp) const { return slots_ + stamp.hash % BUCKETS * WAYS; }

    Slot* const slots_ = map();
} sound_files;

int reduced_size(int size, int reduction) { return (size + reduction - 1) / reduction; }
double pixel_count(Rect r) { return double(width(r)) * height(r); }

// A thread's files share one, so that its tables and scratch memory stay in the CPU's cache.
Cutter& own_cutter() {
    static thread_local const auto cutter = std::make_unique<Cutter>();
    return *cutter;
}

}  // namespace

void ImageFile::read(const File& file, size_t count) {
    uint8_t* data = file_.take<uint8_t>(count + sizeof END_MARKER + TURBO_SLACK);
    file.read(0, count, data);
    // With this spare marker, libjpeg complains of an early end only if pixels are really missing.
    std::fill_n(std::copy_n(END_MARKER, sizeof END_MARKER, data + count), TURBO_SLACK, 0);
    bytes_ = {data, count};
}

// False unless it is a JPEG.
bool ImageFile::read_head(const File& file) {
    if (!file.size()) throw BadFile("the file is empty");
    for (size_t count = 4096;; count *= 8) {
        read(file, std::min(count, file.size()));
        if (!is_jpeg(bytes_)) return false;
        if (read_header(bytes_, header_) || count >= file.size()) return true;
    }
}

Size ImageFile::peek(const std::string& path) {
    if (read_head(File(path, MAX_FILE_SIZE))) return {header_.width, header_.height};
    // PNG states its size at a fixed place, which saves opening it twice in Pillow.
    if (bytes_.size < 24 || std::memcmp(bytes_.data, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) return {};
    const auto side = [](const uint8_t* at) { return at[0] ? 0 : at[1] << 16 | at[2] << 8 | at[3]; };
    return {side(bytes_.data + 16), side(bytes_.data + 20)};
}

Size ImageFile::probe(const std::string& path) {
    const File file(path, MAX_FILE_SIZE);
    if (!read_head(file)) return {};
    uint8_t tail[2];
    file.read(file.size() - 2, 2, tail);
    if (header_.first_scan && header_.ordinary && !header_.progressive && std::equal(tail, tail + 2, END_MARKER))
        return size();
    if (!fetch(file)) return {};
    if (!has_end_) decode(8, {});
    return size();
}

bool ImageFile::fetch(const File& file) {
    stamp_ = file.stamp();
    read(file, std::min<size_t>(file.size(), 3));
    if (!is_jpeg(bytes_)) return false;
    read(file, file.size());
    if (!read_header(bytes_, header_)) throw BadFile(CUT_SHORT);
    if (header_.ordinary) tidy_header(const_cast<uint8_t*>(bytes_.data), bytes_.size, header_);  // our own buffer
    plain_ = read_layout(bytes_, header_, layout_);
    find_index();
    sound_ = !index_.empty() || sound_files.contains(stamp_);
    has_end_ = sound_ || check_scans(bytes_, header_);
    return header_.ordinary && turbojpeg_bound();
}

// By content, so that a replaced file never meets the old index, and a copy of a data set shares the original's.
// An empty record says that the file cannot have one.
void ImageFile::find_index() {
    index_store_ = plain_ && layout_.coded.size >= MIN_INDEXED_SIZE ? seek_store() : nullptr;
    if (index_store_) index_key_ = {digest(bytes_.data, bytes_.size, SEEK_INDEX_VERSION), bytes_.size};
    if (index_store_ && index_store_->find(index_key_, index_)) index_store_ = nullptr;
    else index_.clear();
}

void ImageFile::build_index() {
    Store* const store = std::exchange(index_store_, nullptr);
    if (!store || !store->has_room(bytes_.size / 16)) return;
    index_ = own_cutter().index(layout_);
    try {
        // The walk vouches for the coded data, and libjpeg for the header that every cut will have.
        if (!index_.empty()) decode_cut(cut({0, 0, 1, 1}, 1), 1);
    } catch (const BadFile&) {
        index_.clear();
    }
    store->add(index_key_, {index_.data(), index_.size()});
    if (!index_.empty()) sound_ = true, ++indices_built;
}

Rect ImageFile::whole(int reduction) const {
    return {0, 0, reduced_size(header_.width, reduction), reduced_size(header_.height, reduction)};
}

Orientation ImageFile::orientation(int reduction) const {
    return {header_.orientation, whole(reduction).x1, whole(reduction).y1};
}

// The last stored pixel of a reduced row is partial; a mirror brings it to the front.
Grid ImageFile::grid(int reduction) const {
    const Orientation turn = orientation();
    const auto spare = [reduction](int size) { return reduced_size(size, reduction) * reduction - size; };
    return {reduction, turn.mirrored_x ? spare(turn.upright_width) : 0, turn.mirrored_y ? spare(turn.upright_height) : 0};
}

// Chroma upsampling reads a pixel to each side, treats a region's edge as the image's, and changes method in very
// narrow regions. This widens a region for that, and moves its left edge to an MCU's.
Rect ImageFile::with_margin(Rect stored, int reduction) const {
    constexpr int NARROW = 8;
    const int margin = header_.mcu_width == 8 ? 0 : width(stored) < NARROW ? NARROW : 1;
    Rect wider = overlap(grown(stored, margin, 0), whole(reduction));
    wider.x0 -= wider.x0 % (header_.mcu_width / reduction);
    return wider;
}

// The same above and below, where libjpeg's crop needs no help.
Rect ImageFile::block_aligned(Rect stored, int reduction) const {
    Rect covers = overlap(grown(with_margin(stored, reduction), 0, layout_.mcu_height > 8), whole(reduction));
    covers.y0 -= covers.y0 % (layout_.mcu_height / reduction);
    return covers;
}

// In reduced pixels. There is no JPEG if the index does not fit.
EncodedArea ImageFile::cut(Rect stored, int reduction) {
    const Rect covers = block_aligned(stored, reduction);
    const Rect full{covers.x0 * reduction, covers.y0 * reduction, covers.x1 * reduction, covers.y1 * reduction};
    return {own_cutter().cut(layout_, {index_.data(), index_.size()}, overlap(full, whole(1)), cut_), covers, stored};
}

EncodedArea ImageFile::cut_if_it_pays(Rect stored, int reduction) {
    const double share = pixel_count(stored) / pixel_count(whole(reduction));
    if (share <= MAX_SHARE_TO_INDEX) build_index();
    if (index_.empty() || share > MAX_SHARE_TO_CUT) return {};
    const EncodedArea part = cut(stored, reduction);
    if (part.jpeg.data) ++cuts_made;
    return part;
}

EncodedArea ImageFile::encoded(Rect area) {
    if (!sound_) build_index();  // much the cheapest way to know
    const Rect stored = orientation().stored(area);
    const EncodedArea part = cut_if_it_pays(stored, 1);
    return part.jpeg.data ? part : EncodedArea{{bytes_.data, bytes_.size + (has_end_ ? 0 : sizeof END_MARKER)}, whole(1), stored};
}

View ImageFile::decode_cut(const EncodedArea& part, int reduction) {
    const Rect all{0, 0, width(part.covers), height(part.covers)};
    const int stride = padded(all.x1);
    Pixel* pixels = decoded_.take<Pixel>(size_t(stride) * all.y1);
    decoder_.decode(part.jpeg, all, reduction, all, pixels, stride);
    return {pixels, stride, part.covers};
}

View ImageFile::decode_crop(Rect stored, int reduction) {
    const Rect all = whole(reduction);
    Rect crop = with_margin(stored, reduction);
    if (!sound_) crop.y1 = all.y1;
    const int stride = padded(width(crop));
    Pixel* pixels = decoded_.take<Pixel>(size_t(stride) * height(crop));
    const ByteSpan jpeg{bytes_.data, bytes_.size + sizeof END_MARKER};
    const bool quiet = decoder_.decode(jpeg, plain_ ? all : Rect{}, reduction, crop, pixels, stride);
    if (!quiet && !has_end_) throw BadFile("damaged JPEG: it has stray data and no end marker, and may be cut short");
    if (!std::exchange(sound_, true)) sound_files.add(stamp_);
    return {pixels, stride, crop};
}

View ImageFile::decode(int reduction, Rect area) {
    if (empty(area)) {
        if (!sound_) build_index();
        if (const int rows = whole(reduction).y1; !sound_) decode_crop({0, rows - 1, 1, rows}, reduction);
        return {};
    }
    const Orientation turn = orientation(reduction);
    const Rect stored = turn.stored(area);
    const EncodedArea part = cut_if_it_pays(stored, reduction);
    const View decoded = part.jpeg.data ? decode_cut(part, reduction) : decode_crop(stored, reduction);
    return turn.upright(decoded, area, upright_);
}

}  // namespace fastdl
