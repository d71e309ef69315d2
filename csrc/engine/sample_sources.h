// Takes one sample at a time through fetch, plan and region finding, and decodes its sources on request.
// A source comes from the cache, from another sample of the batch, from the caller's array, or from its file.
#pragma once

#include <deque>

#include "engine/batch_files.h"
#include "engine/fitting.h"
#include "render/renderer.h"

namespace fastdl {

class SampleSources {
public:
    // Afterwards `plan` and `regions` describe what is left to render: a stage that is cached or shared
    // has become a source, and nothing reads it. With `only_other`, Pillow decodes every file.
    // The order and `files` must outlive the use of the sources.
    void open(const RenderOrder& order, BatchFiles& files, int sample, bool only_other);

    // The source's JPEG if it has yet to be decoded, or null if its pixels are at hand.
    ImageFile* jpeg(int source);
    // Pixels that cover `regions.sources[source]`. They last until the next `open`.
    View pixels(int source);
    // Lets go of what Python owns.
    void close();

    SamplePlan plan{};
    Regions regions;
    std::vector<Grid> grids;
    int input = -1;  // the one in hand, so that a failure can be blamed on it
    Timings spent;   // since `open`

private:
    struct Slot {
        int input;
        ImageFile file;
        CachedFile cached;
        PixelArray array;
        std::optional<Fitted> fitted;
        bool fetched, resized;
        Buffer pixels;

        Size size() const { return array.data ? array.size : file.size(); }
    };

    void plan_from_file(int sample);
    void obtain(int sample, int source);
    void make_shared(Slot& slot, const Fitting& fitting, SharedImage& shared);
    void fetch(Slot& slot);
    void fetch(Slot& slot, const Source& expected);
    bool worth_keeping(const Slot& slot, const Fitting& fitting) const;
    Fitted fit(Slot& slot, const Fitting& fitting, std::optional<Rect> area);
    View decode(Slot& slot, int reduction, Rect area);
    Grid grid_of(const Slot& slot, const Source& source) const;
    void skip_resized_stages();

    const RenderOrder* order_;
    BatchFiles* files_;
    bool only_other_;
    Stopwatch watch_;
    std::deque<Slot> slots_;
    Draft draft_;
    std::vector<Source> sources_;
    std::vector<Tile> tiles_;
    Regions fitting_regions_;
    Renderer fitter_;
    std::shared_ptr<BufferPool> pool_;
};

}  // namespace fastdl
