#include "gpu/schedule.h"

#include <cstring>
#include <deque>
#include <tuple>
#include <utility>

#include "render/writer.h"

namespace fastdl::gpu {
namespace {

// Hands out addresses that only the kernels may follow.
class Arena {
public:
    Arena(uintptr_t address, uint8_t* mirror) : address_(address), mirror_(mirror) {}

    size_t size() const { return size_; }

    template <class T>
    T* reserve(size_t count) {
        return reinterpret_cast<T*>(address_ + std::exchange(size_, size_ + (count * sizeof(T) + 15) / 16 * 16));
    }

    template <class T>
    T* put(const T* items, size_t count) {
        if (mirror_ && count) std::memcpy(mirror_ + size_, items, count * sizeof(T));
        return reserve<T>(count);
    }

    template <class T>
    T* put(const std::vector<T>& items) { return put(items.data(), items.size()); }

private:
    uintptr_t address_;
    uint8_t* mirror_;
    size_t size_ = 0;
};

Extent extent_of(Rect area) { return {width(area), height(area)}; }

// The part of an image that is laid at `tile`, as the canvas sees it.
View laid(const View& image, const Tile& tile, Rect seen) {
    const long long skipped = (seen.y0 - tile.y - image.area.y0) * image.stride + (seen.x0 - tile.x - image.area.x0);
    return {reinterpret_cast<const Pixel*>(reinterpret_cast<uintptr_t>(image.pixels) + skipped * sizeof(Pixel)), image.stride, seen};
}

class Scheduler {
public:
    Scheduler(const Addresses& addresses, uint8_t* upload)
        : addresses_(addresses), upload_(addresses.upload, upload), scratch_(addresses.scratch, nullptr) {}

    void add(const StagedSample& sample) {
        sample_ = &sample;
        sources_.assign(sample.sources.size(), {});
        images_.assign(sample.stages.size(), {});
        for (size_t s = 0; s < sources_.size(); ++s)
            if (sample.sources[s].bytes) sources_[s].view = unpack(sample.sources[s], sample.regions.sources[s]);
        const SamplePlan plan = sample.plan();
        for (int first = 0, last = 0; first < plan.stage_count; first = ++last) {
            while (!plan.ends_image(last)) ++last;
            if (!empty(sample.regions.stages[last].seen)) paint(first, last);
        }
    }

    Schedule finish() {
        std::vector<Launch> launches;
        for (const Round& round : rounds_) {
            int kernel = 0;
#define FASTDL_LAUNCH(Task) add_launch(kernel++, round.Task##_tasks, launches);
            FASTDL_KERNELS(FASTDL_LAUNCH)
        }
        return {upload_.size(), scratch_.size(), std::move(launches)};
    }

private:
    // The tasks of one depth. They read only what earlier rounds, or earlier kernels of this one, have written.
    struct Round {
#define FASTDL_LIST(Task) std::vector<Task> Task##_tasks;
        FASTDL_KERNELS(FASTDL_LIST)
    };

    struct Image {
        View view{};
        int ready = 0;  // the first round that may read it
    };

    Round& round(int depth) {
        while (int(rounds_.size()) <= depth) rounds_.emplace_back();
        return rounds_[depth];
    }

    Pixel* room_for(Extent extent) { return scratch_.reserve<Pixel>(size_t(extent.width) * extent.height); }

    View unpack(const StagedSource& source, Rect area) {
        Unpack task = source.unpack;
        if (!source.coded)
            task.triples = upload_.put(source.bytes.get(), source.size);
        else if (!addresses_.decoded.empty())
            task.triples = reinterpret_cast<const uint8_t*>(addresses_.decoded.at(decoded_++));
        task.out = room_for(task.extent);
        round(0).Unpack_tasks.push_back(task);
        return {task.out, task.extent.width, area};
    }

    // As Renderer::render does, from the stage that starts an image to its last.
    void paint(int first, int last) {
        const std::vector<Stage>& stages = sample_->stages;
        const Rect area = sample_->regions.stages[last].seen;
        Paint task{};
        task.extent = extent_of(area), task.x0 = area.x0, task.y0 = area.y0;
        depth_ = 0;
        if (stages[first].kind == RESAMPLE)
            start_resampling(first, area, task);
        else
            task.start = Paint::FROM_BEFORE, task.before = read(images_[first - 1]);

        std::vector<Step> steps;
        std::vector<Erasure> erasures;
        for (int s = first; s <= last; ++s) {
            if (stages[s].kind == ERASE)
                erasures.push_back(erasure(stages[s]));
            else if (stages[s].kind != RESAMPLE)
                steps.push_back(step(stages[s], stages[s].kind == BLEND ? read(images_[stages[s].other]) : task.before));
        }
        task.steps = upload_.put(steps), task.step_count = int(steps.size());
        task.erasures = upload_.put(erasures), task.erasure_count = int(erasures.size());

        if (last + 1 < int(stages.size()))
            images_[last] = {{task.out = room_for(task.extent), task.extent.width, area}, depth_ + 1};
        else
            task.slot = reinterpret_cast<uint8_t*>(addresses_.output + sample_->slot), task.output = sample_->output;
        round(depth_).Paint_tasks.push_back(task);
    }

    const View& read(const Image& image) {
        depth_ = std::max(depth_, image.ready);
        return image.view;
    }

    void start_resampling(int index, Rect area, Paint& task) {
        const Stage& stage = sample_->stages[index];
        const Regions::StageUse& use = sample_->regions.stages[index];
        Resample bound{{}, use.exact, stage.filter, stage.edge, stage.fill, {}, nullptr, 0};
        std::copy_n(use.map, 9, bound.map);
        std::vector<View> tiles;
        for (int t = stage.first_tile; t < stage.first_tile + stage.tile_count; ++t) {
            const Tile& tile = sample_->tiles[t];
            const auto [clip, seen] = sample_->regions.tiles[t];
            bound.bounds = hull(bound.bounds, clip);
            if (!empty(seen)) tiles.push_back(laid(read(tile.image < 0 ? sources_[~tile.image] : images_[tile.image]), tile, seen));
        }
        task.start = Paint::FROM_CANVAS;
        task.stage = bound;
        task.stage.exact = upload_.put(use.exact, 9), task.stage.tiles = upload_.put(tiles), task.stage.tile_count = int(tiles.size());

        if (antialiased(stage.filter)) {
            const Rect tile = tiles.at(0).area, filtered{area.x0, tile.y0, area.x1, tile.y1};
            const Weights columns = weigh(bound, task.stage, 0, area.x0, width(area));
            const Across across{extent_of(filtered), tiles[0], columns, room_for(extent_of(filtered))};
            round(depth_).Across_tasks.push_back(across);
            task.before = {across.out, width(area), filtered};
            task.rows = weigh(bound, task.stage, 1, area.y0, height(area));
        } else if (stage.filter == NEAREST && axis_aligned(use.exact)) {
            task.start = Paint::FROM_PICKS;
            task.picked_x = picks({use.exact[0], use.exact[2], area.x0}, width(area));
            task.picked_y = picks({use.exact[4], use.exact[5], area.y0}, height(area));
        }
    }

    Weights weigh(const Resample& here, const Resample& there, int axis, int first, int count) {
        const int taps = PillowTaps::at(here, axis, first).count;
        const Weights weights{count, taps, scratch_.reserve<int>(count), scratch_.reserve<unsigned>(size_t(count) * taps)};
        round(0).Weigh_tasks.push_back({{count, 1}, there, axis, first, weights});
        return weights;
    }

    // Each pick follows from the one before, which suits the CPU.
    const int* picks(NearestSteps steps, int count) {
        std::vector<int> picked(count);
        for (int& pick : picked) pick = steps.next();
        return upload_.put(picked);
    }

    Step step(const Stage& stage, const View& other) {
        const double* v = stage.values;
        Step made{stage.kind, {float(v[0]), float(v[1]), float(v[2]), float(v[3])}, nullptr, other};
        if (stage.kind == POSTERIZE || stage.kind == SOLARIZE) made.values[0] = float(int(std::clamp(v[0], 0., 256.)));
        if (!starts_image(stage.kind) || stage.kind == SHARPNESS) return made;

        long long* counts = upload_.put(std::vector<long long>(stage.kind == CONTRAST ? 1 : 3 * 256));
        uint8_t* tables = scratch_.reserve<uint8_t>(3 * 256);
        const Extent strips{stage.width, (stage.height + Count::STRIP - 1) / Count::STRIP};
        round(depth_).Count_tasks.push_back({strips, other, stage.kind, counts});
        round(depth_).Tabulate_tasks.push_back({{3, 1}, {stage.width, stage.height}, stage.kind, {float(v[0]), float(v[1])}, counts, tables});
        made.tables = tables;
        return made;
    }

    Erasure erasure(const Stage& stage) {
        const Tile& t = sample_->tiles[stage.first_tile];
        if (!has_quantiles_) quantiles_ = upload_.put(noise_table(), Noise::QUANTILES), has_quantiles_ = true;
        Erasure made{{t.x0, t.y0, t.x1, t.y1}, stage.fill, {}, {}, quantiles_};
        std::copy_n(stage.values, 3, made.means), std::copy_n(stage.values + 3, 3, made.deviations);
        return made;
    }

    template <class Task>
    void add_launch(int kernel, const std::vector<Task>& tasks, std::vector<Launch>& launches) {
        if (tasks.empty()) return;
        std::vector<int> first_blocks;
        int blocks = 0;
        for (const Task& task : tasks)
            first_blocks.push_back(std::exchange(blocks, blocks + blocks_along(task.extent.width) * blocks_along(task.extent.height)));
        launches.push_back({kernel, reinterpret_cast<uintptr_t>(upload_.put(tasks)), reinterpret_cast<uintptr_t>(upload_.put(first_blocks)),
                            int(tasks.size()), blocks});
    }

    const Addresses& addresses_;
    Arena upload_, scratch_;
    std::deque<Round> rounds_;
    size_t decoded_ = 0;
    const float* quantiles_ = nullptr;
    bool has_quantiles_ = false;

    const StagedSample* sample_ = nullptr;
    std::vector<Image> sources_, images_;
    int depth_ = 0;  // of the image in hand
};

// Backwards, so that a task that wrongly counts on an earlier one of its launch gives wrong pixels here too.
template <class Task>
void run_blocks(const Launch& launch) {
    for (int block = launch.blocks - 1; block >= 0; --block)
        for (int thread = 0; thread < BLOCK_THREADS; ++thread)
            run_thread(reinterpret_cast<const Task*>(launch.tasks), reinterpret_cast<const int*>(launch.first_blocks), launch.count, block, thread);
}

}  // namespace

Schedule make_schedule(const StagedSample* samples, size_t count, const Addresses& addresses, uint8_t* upload) {
    Scheduler scheduler(addresses, upload);
    for (size_t i = 0; i < count; ++i) scheduler.add(samples[i]);
    return scheduler.finish();
}

void launch_on_host(const Launch& launch) {
    int kernel = 0;
#define FASTDL_RUN(Task) \
    if (launch.kernel == kernel++) run_blocks<Task>(launch);
    FASTDL_KERNELS(FASTDL_RUN)
}

}  // namespace fastdl::gpu
