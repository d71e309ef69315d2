#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "cache/store.h"
#include "io/buffer.h"
#include "io/file.h"
#include "jpeg/orientation.h"
#include "jpeg/turbo.h"
#include "render/regions.h"

namespace fastdl {

constexpr size_t MAX_FILE_SIZE = size_t(1) << 30;

struct Size {
    int width = 0, height = 0;
};

// A JPEG for another decoder. Its first pixel is the corner of `covers`; both rectangles are in the file's stored pixels.
struct EncodedArea {
    ByteSpan jpeg;
    Rect covers, wanted;
};

// How many seek indices this process has built, and how many cuts it has made.
inline std::atomic<long long> indices_built{0}, cuts_made{0};

// The fetch and decode steps for one file at a time. Faults in the file are thrown as BadFile.
class ImageFile {
public:
    // The upright size, from as little of the file as will do; zero if only Pillow can tell.
    Size probe(const std::string& path);

    // The size as stored, from the header alone; zero unless it is a JPEG or a PNG.
    Size peek(const std::string& path);

    // Reads the file. False if only Pillow can decode it.
    bool fetch(const File& file);

    Stamp stamp() const { return stamp_; }
    // Until the next fetch, "upright" means as stored.
    void ignore_orientation() { header_.orientation = 1; }
    Size size() const { return {header_.upright_width(), header_.upright_height()}; }
    Grid grid(int reduction) const;
    // Upright pixels that cover `area` of the grid. They last until the next call.
    View decode(int reduction, Rect area);
    // Moves the pixels of the last `decode` into `keeper`, without a copy. False if the view is not of those.
    bool hand_over(const View& view, Buffer& keeper) { return decoded_.trade(view.pixels, keeper) || upright_.trade(view.pixels, keeper); }

    // What to decode for a non-empty upright `area` at full scale: a cut if the file can have a seek index, else the
    // whole file. It lasts until the next call.
    EncodedArea encoded(Rect area);
    // Whether the file is known to decode to its last row. If not, `decode(8, {})` finds out.
    bool sound() const { return sound_; }
    const JpegHeader& header() const { return header_; }
    Orientation orientation(int reduction = 1) const;

private:
    void read(const File& file, size_t count);
    bool read_head(const File& file);
    void find_index();
    void build_index();
    Rect whole(int reduction) const;
    Rect with_margin(Rect stored, int reduction) const;
    Rect block_aligned(Rect stored, int reduction) const;
    EncodedArea cut(Rect stored, int reduction);
    EncodedArea cut_if_it_pays(Rect stored, int reduction);
    View decode_cut(const EncodedArea& part, int reduction);
    View decode_crop(Rect stored, int reduction);

    ByteSpan bytes_{};
    Stamp stamp_;
    JpegHeader header_;
    bool sound_ = false;  // known to decode to its last row
    bool has_end_ = true;
    bool plain_ = false;  // `layout_` describes the file
    ScanLayout layout_;
    Store* index_store_ = nullptr;  // set while the file could be given an index
    Key index_key_;
    std::vector<uint8_t> index_;
    TurboDecoder decoder_;
    Buffer file_, cut_, decoded_, upright_;
};

}  // namespace fastdl
