#pragma once

#include <string>

#include "io/buffer.h"
#include "io/file.h"
#include "jpeg/turbo.h"
#include "render/regions.h"

namespace fastdl {

constexpr size_t MAX_FILE_SIZE = size_t(1) << 30;

struct Size {
    int width = 0, height = 0;
};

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

private:
    void read(const File& file, size_t count);
    bool read_head(const File& file);

    ByteSpan bytes_{};
    Stamp stamp_;
    JpegHeader header_;
    bool sound_ = false;  // known to decode to its last row
    bool has_end_ = true;
    TurboDecoder decoder_;
    Buffer file_, decoded_, upright_;
};

}  // namespace fastdl
