#include "engine/sample_sources.h"

#include "png/small_png.h"

namespace fastdl {
namespace {

View view_of(const PixelArray& array, Rect area, const Kernels& kernels, Buffer& buffer) {
    if (empty(area)) return {};
    const uint8_t* corner = array.data + area.y0 * array.row_stride + area.x0 * array.channels;
    if (array.channels == 4) return {reinterpret_cast<const Pixel*>(corner), array.row_stride / 4, area};
    const long long stride = width(area);
    Pixel* pixels = buffer.take<Pixel>(stride * height(area));
    for (int y = 0; y < height(area); ++y)
        kernels.load_triples(corner + y * array.row_stride, width(area), array.bgr, pixels + y * stride);
    return {pixels, stride, area};
}

PixelArray array_of(PngImage image) {
    const auto owner = std::make_shared<PngImage>(std::move(image));
    return {reinterpret_cast<const uint8_t*>(owner->pixels.data()), {owner->width, owner->height}, 4, false, 4LL * owner->width, owner};
}

View copied(const View& view, Buffer& buffer) {
    const long long stride = width(view.area);
    Pixel* pixels = buffer.take<Pixel>(stride * height(view.area));
    for (int y = 0; y < height(view.area); ++y) std::copy_n(view.pixels + y * view.stride, stride, pixels + y * stride);
    return {pixels, stride, view.area};
}

}  // namespace

void SampleSources::open(const RenderOrder& order, BatchFiles& files, int sample, bool only_other) {
    order_ = &order, files_ = &files, only_other_ = only_other, spent = {}, input = -1;
    watch_.lap();
    const OrderedSample& ordered = order.samples[sample];
    plan = ordered.plan;
    const int count = ordered.recipe.planner ? 1 : plan.source_count;
    while (int(slots_.size()) < count) slots_.emplace_back();
    for (int s = 0; s < count; ++s) {
        Slot& slot = slots_[s];
        slot.input = input = ordered.recipe.planner ? sample : plan.sources[s].input;
        const Input& given = order.inputs[input];
        slot.array = given.pixels, slot.fetched = given.pixels.data, slot.fitted.reset(), slot.resized = false, slot.cached = {};
        if (!given.cache || slot.fetched || only_other) continue;
        const Stamp stamp = stamp_of(given.path);
        slot.cached = {order, given, stamp};
        files.note(input, stamp);
    }
    if (ordered.recipe.planner) plan_from_file(sample);

    // Waiting for other samples comes last, so that no thread waits while it has an image to make.
    for (int s = 0; s < count; ++s) obtain(sample, s);
    grids.resize(count);
    for (int s = 0; s < count; ++s) {
        Slot& slot = slots_[s];
        input = slot.input;
        if (SharedImage* shared = files.shared(sample, s); shared && !slot.fitted) slot.fitted = shared->wait();
        grids[s] = slot.fitted ? slot.fitted->grid : grid_of(slot, plan.sources[s]);
    }
    watch_.lap();
    skip_resized_stages();
    regions.find(plan, grids.data());
}

void SampleSources::plan_from_file(int sample) {
    Slot& slot = slots_[0];
    const OrderedSample& ordered = order_->samples[sample];
    std::optional<Size> size = slot.cached.size();
    if (!size) fetch(slot), size = slot.size();
    plan = draft_.make(ordered.recipe, order_->key, order_->position + sample, size->width, size->height);
    if (plan.last().width != ordered.size.width || plan.last().height != ordered.size.height)
        throw std::runtime_error("its size changed while it was being loaded");
}

void SampleSources::obtain(int sample, int source) {
    Slot& slot = slots_[source];
    SharedImage* shared = files_->shared(sample, source);
    input = slot.input;
    if (!order_->inputs[input].cache && !shared) return fetch(slot, plan.sources[source]);

    const Fitting fitting(plan, source);
    slot.fitted = slot.cached.find(fitting.form());
    spent.read += watch_.lap();
    if (shared && !slot.fitted && shared->claim()) {
        make_shared(slot, fitting, *shared);
    } else if (!shared && !slot.fitted) {
        fetch(slot, fitting.source);
        if (worth_keeping(slot, fitting)) slot.fitted = fit(slot, fitting, {});
        if (slot.fitted && fitting.resizes()) slot.fitted->view = copied(slot.fitted->view, slot.pixels);
    }
    slot.resized = fitting.resizes() && (slot.fitted || shared);
    spent.decode += watch_.lap();
}

void SampleSources::make_shared(Slot& slot, const Fitting& fitting, SharedImage& shared) {
    try {
        fetch(slot, fitting.source);
        Fitted fitted = fit(slot, fitting, worth_keeping(slot, fitting) ? std::nullopt : std::optional(shared.area));
        if (!pool_) pool_ = std::make_shared<BufferPool>();
        const auto memory = pool_->take();
        if (!slot.file.hand_over(fitted.view, *memory)) fitted.view = copied(fitted.view, *memory);
        shared.give(fitted, memory);
    } catch (...) {
        shared.fail(std::current_exception());
        throw;
    }
}

void SampleSources::fetch(Slot& slot) {
    if (std::exchange(slot.fetched, true)) return;
    const Input& given = order_->inputs[slot.input];
    if (!only_other_) {
        const auto file = files_->open(slot.input);
        files_->note(slot.input, file->stamp());
        slot.cached = {*order_, given, file->stamp()};
        const bool ordinary = slot.file.fetch(*file);
        if (!order_->upright) slot.file.ignore_orientation();
        count_read(watch_.lap(), file->size(), spent);
        if (ordinary && 1LL * slot.file.size().width * slot.file.size().height <= order_->most_pixels) return;
        if (auto png = ordinary ? std::nullopt : decode_small_png(*file, order_->most_pixels)) {
            slot.array = array_of(std::move(*png));
            spent.decode += watch_.lap();
            return;
        }
    }
    slot.array = order_->decode_other(given.path);
    spent.decode += watch_.lap();
}

void SampleSources::fetch(Slot& slot, const Source& expected) {
    fetch(slot);
    const Size found = slot.size();
    if (found.width == expected.width && found.height == expected.height) return;
    const auto text = [](int w, int h) { return std::to_string(w) + "x" + std::to_string(h); };
    throw BadFile("it is " + text(found.width, found.height) + ", but the data set has it as " +
                  text(expected.width, expected.height) + "; if it was replaced, build the data set again");
}

bool SampleSources::worth_keeping(const Slot& slot, const Fitting& fitting) const {
    return slot.cached.has_room(fitting.whole(grid_of(slot, fitting.source).reduction));
}

// Without an `area`, it makes all of the image and caches it. The pixels last until the slot or `fit` is next used.
Fitted SampleSources::fit(Slot& slot, const Fitting& fitting, std::optional<Rect> area) {
    Fitted fitted{{}, grid_of(slot, fitting.source)};
    const int reduction = fitted.grid.reduction;
    const Rect wanted = area.value_or(fitting.whole(reduction));
    if (fitting.resizes()) {
        fitting_regions_.find(fitting.plan(), &fitted.grid, wanted);
        const View source = decode(slot, reduction, fitting_regions_.sources[0]);
        fitted = {empty(wanted) ? View{} : fitter_.resample(fitting.plan(), fitting_regions_, &source, *order_->kernels), {}};
    } else {
        fitted.view = decode(slot, reduction, wanted);
    }
    if (!area) slot.cached.keep(fitting.form(), slot.size(), fitted);
    return fitted;
}

View SampleSources::decode(Slot& slot, int reduction, Rect area) {
    if (slot.array.data) return view_of(slot.array, area, *order_->kernels, slot.pixels);
    return slot.file.decode(reduction, area);
}

Grid SampleSources::grid_of(const Slot& slot, const Source& source) const {
    return slot.array.data ? Grid{} : slot.file.grid(source.reduction);
}

void SampleSources::skip_resized_stages() {
    const SamplePlan given = plan;
    for (int s = 0; s < given.source_count; ++s) {
        if (!slots_[s].resized) continue;
        if (plan.tiles == given.tiles) {
            sources_.assign(given.sources, given.sources + given.source_count);
            tiles_.assign(given.tiles, given.tiles + given.tile_count);
            plan.sources = sources_.data(), plan.tiles = tiles_.data();
        }
        const Fitting fitting(given, s);
        sources_[s] = {fitting.source.input, fitting.stage.width, fitting.stage.height, 1};
        for (Tile& tile : tiles_)
            if (tile.image == fitting.index) tile.image = ~s;
    }
}

ImageFile* SampleSources::jpeg(int source) {
    Slot& slot = slots_[source];
    input = slot.input;
    return slot.fitted || slot.array.data ? nullptr : &slot.file;
}

View SampleSources::pixels(int source) {
    Slot& slot = slots_[source];
    input = slot.input;
    if (slot.fitted) return slot.fitted->view;
    watch_.lap();
    const View view = decode(slot, grids[source].reduction, regions.sources[source]);
    spent.decode += watch_.lap();
    return view;
}

void SampleSources::close() {
    for (Slot& slot : slots_) slot.array = {};
}

}  // namespace fastdl
