// Decodes a region straight from a file's seek index. The index makes rows independent, which libjpeg cannot use:
// here several are Huffman-decoded at once. The pixels are exactly libjpeg's.
#pragma once

#include <string_view>

#include "jpeg/direct_kernels.h"
#include "jpeg/seek_index.h"
#include "render/rect.h"

namespace fastdl {

// Takes the name of render kernels that this CPU can run. Null if that instruction set has no direct decoder.
const DirectKernels* direct_kernels_for(std::string_view instruction_set);

// One for each thread.
class DirectDecoder {
public:
    // Whether it has the file's colour space and sampling. It still may give up on the file's values.
    static bool takes(const ScanLayout& layout, int reduction);

    // `area` is in reduced pixels, and starts on an MCU's corner. Chroma is upsampled as if its edges were the image's.
    // The stride is a multiple of ROW_PADDING. False if the file is left to libjpeg.
    bool decode(const DirectKernels& kernels, const ScanLayout& layout, ByteSpan index, int reduction, Rect area, Pixel* out, int stride);

private:
    struct Plane {
        uint8_t* samples;
        size_t stride;
        int block_size;  // in samples
        InverseDct inverse_dct;
        int first_quad;  // in a chunk
        alignas(64) int16_t quantization[QUAD_SIZE];
    };
    // What a lane is working on: `count` MCUs, from this one on.
    struct Chunk {
        int row, column, count;
        int dc[MAX_COMPONENTS];
    };
    class Pass;

    bool prepare_tables(const ScanLayout& layout);
    void prepare_steps(const ScanLayout& layout, const int* dc_tables, const int* ac_tables);
    void prepare_planes(const DirectKernels& kernels, const ScanLayout& layout, int reduction, Rect mcus);
    void convert(const DirectKernels& kernels, const ScanLayout& layout, Rect area, int skipped_mcus, Pixel* out, int stride);

    RowLanes lanes_;
    Plane planes_[MAX_COMPONENTS];
    int chunk_mcus_ = 0, mcu_blocks_ = 0;
    std::vector<uint8_t> held_tables_[SymbolEntries::TABLES];
    std::vector<int> held_steps_;
    Buffer band_, samples_, rows_;
};

}  // namespace fastdl
