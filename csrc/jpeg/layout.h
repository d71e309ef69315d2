// How the blocks of a plain JPEG are coded. Plain is 8-bit and sequential, with one scan and all its own tables.
#pragma once

#include "jpeg/markers.h"
#include "render/rect.h"

namespace fastdl {

constexpr int MAX_COMPONENTS = 3, MAX_MCU_BLOCKS = 10, MAX_CODE_LENGTH = 16;

struct ScanLayout {
    struct Component {
        int across, down;       // blocks in an MCU
        int dc_slot, ac_slot;   // the tables' numbers
        ByteSpan dc, ac;        // as in the file: how many codes have each length, and then the symbols

        int blocks() const { return across * down; }
    };

    int width, height;
    int mcu_width, mcu_height;
    int columns, rows;     // of MCUs
    int restart_interval;  // in MCUs; all of them if there are no restart markers
    int component_count;
    Component components[MAX_COMPONENTS];
    ByteSpan head, coded;  // the bytes before the coded data, and the rest

    int mcus() const { return columns * rows; }
    // Those that hold `area`.
    Rect mcus_of(Rect area) const {
        return {area.x0 / mcu_width, area.y0 / mcu_height, (area.x1 - 1) / mcu_width + 1, (area.y1 - 1) / mcu_height + 1};
    }
    // The first component that shares this table of component `c`.
    int first_with(int c, ByteSpan Component::*table) const {
        int first = 0;
        while ((components[first].*table).data != (components[c].*table).data) ++first;
        return first;
    }
};

// False unless the file is plain, and its header leaves no doubt about how libjpeg will read it.
bool read_layout(ByteSpan bytes, const JpegHeader& header, ScanLayout& layout);

}  // namespace fastdl
