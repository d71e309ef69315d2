// Writes a sample's finished rows into its slot, in the batch's layout and element type.
#pragma once

#include "io/buffer.h"
#include "render/rect.h"

namespace fastdl {

inline int element_size(int element) { return element == UINT8 ? 1 : element == FLOAT32 ? 4 : 2; }

inline long long slot_size(const Output& output, int width, int height) {
    return 1LL * width * height * output.channels * element_size(output.element);
}

// What the draws of Noise stand for.
const float* noise_table();

class Writer {
public:
    void start(const Output& output, int width, int height, const Kernels& kernels, unsigned char* slot);
    void prefetch_row(int y) const;
    void row(int y, const Pixel* pixels);
    // Call after the last row.
    void finish() const;
    // Overwrites a rectangle of what has been written.
    void erase(const Stage& stage, const Tile& area) const;

private:
    unsigned char* at(int channel, int x, int y) const;

    Output output_;
    int width_, height_;
    bool planar_, streamed_;
    const Kernels* kernels_;
    unsigned char *slot_, *bytes_;
    Scaling scalings_[3];
    Buffer buffer_;
};

}  // namespace fastdl
