#include "engine/image_file.h"

#include <atomic>
#include <cstring>

#include "jpeg/orientation.h"

namespace fastdl {
namespace {

constexpr uint8_t END_MARKER[] = {0xff, 0xd9};

// A region decode stops at the region's last row, and would miss damage below it. Whether a file is
// bad must not depend on the crop, so each is decoded to its end once, and remembered here.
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

}  // namespace

void ImageFile::read(const File& file, size_t count) {
    uint8_t* data = file_.take<uint8_t>(count + sizeof END_MARKER);
    file.read(0, count, data);
    // With this spare marker, libjpeg complains of an early end only if pixels are really missing.
    std::copy_n(END_MARKER, sizeof END_MARKER, data + count);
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
    if (!read_header(bytes_, header_)) throw BadFile("the JPEG is cut short");
    sound_ = sound_files.contains(stamp_);
    has_end_ = sound_ || check_scans(bytes_, header_);
    if (header_.ordinary) tidy_header(const_cast<uint8_t*>(bytes_.data), bytes_.size, header_);  // our own buffer
    return header_.ordinary && turbojpeg_bound();
}

// The last stored pixel of a reduced row is partial; a mirror brings it to the front.
Grid ImageFile::grid(int reduction) const {
    const Orientation turn(header_.orientation, header_.width, header_.height);
    const auto spare = [reduction](int size) { return reduced_size(size, reduction) * reduction - size; };
    return {reduction, turn.mirrored_x ? spare(turn.upright_width) : 0, turn.mirrored_y ? spare(turn.upright_height) : 0};
}

View ImageFile::decode(int reduction, Rect area) {
    if (empty(area) && sound_) return {};
    const Rect whole{0, 0, reduced_size(header_.width, reduction), reduced_size(header_.height, reduction)};
    const Orientation turn(header_.orientation, whole.x1, whole.y1);

    // Chroma upsampling treats a crop's edge as the image's, and changes method in very narrow crops.
    const int chroma_margin = header_.mcu_width > 8 ? 8 : 0, mcu = header_.mcu_width / reduction;
    Rect crop = empty(area) ? Rect{0, whole.y1 - 1, 1, whole.y1} : turn.stored(area);
    crop = overlap(grown(crop, chroma_margin, 0), whole);
    crop.x0 -= crop.x0 % mcu;
    if (!sound_) crop.y1 = whole.y1;

    const int stride = padded(width(crop));
    Pixel* pixels = decoded_.take<Pixel>(size_t(stride) * height(crop));
    const bool quiet = decoder_.decode({bytes_.data, bytes_.size + sizeof END_MARKER}, reduction, crop, pixels, stride);
    if (!quiet && !has_end_) throw BadFile("damaged JPEG: it has stray data and no end marker, and may be cut short");
    if (!sound_) sound_files.add(stamp_);
    return empty(area) ? View{} : turn.upright({pixels, stride, crop}, area, upright_);
}

}  // namespace fastdl
