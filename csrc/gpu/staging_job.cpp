#include "gpu/staging_job.h"

#include <cstring>

#include "gpu/schedule.h"
#include "render/writer.h"

namespace fastdl::gpu {
namespace {

// Only the kinds that the self-check tries: one baseline scan with tables of its own, in grey or in YCbCr at 4:4:4,
// 4:2:2 or 4:2:0. A GPU decoder would do most of the work for the others on the CPU, or may guess their colours.
bool suits_decoders(ByteSpan jpeg) {
    int components = 0;
    bool has_tables = false;
    Segment segment;
    for (size_t at = 2; next_segment(jpeg, at, segment);) {
        const auto [p, size] = segment.body;
        if (segment.marker == SOS) return has_tables && components && size && p[0] == components;
        if (segment.marker == APP14 && size >= 12 && !std::memcmp(p, "Adobe", 5) && p[11] != 1) return false;
        has_tables |= segment.marker == DHT;
        if (segment.marker != SOF0) continue;
        const bool grey = size == 9 && p[7] == 0x11;
        const bool colour = size == 15 && p[6] == 1 && p[9] == 2 && p[12] == 3 && p[10] == 0x11 && p[13] == 0x11 &&
                            (p[7] == 0x11 || p[7] == 0x21 || p[7] == 0x22);
        components = grey ? 1 : colour ? 3 : 0;
    }
    return false;
}

void keep_triples(const View& view, Rect area, const Kernels& kernels, StagedSource& source) {
    const size_t row = 3 * size_t(width(area));
    source.coded = false, source.size = row * height(area);
    source.bytes.reset(new uint8_t[source.size]);
    for (int y = area.y0; y < area.y1; ++y)
        kernels.store_triples(pixel_at(view, area.x0, y), width(area), false, source.bytes.get() + (y - area.y0) * row);
}

// A sound file may lack its end marker, and decoders would then take it to be cut short.
StagedSource closed_copy(ByteSpan jpeg) {
    const uint8_t end[] = {0xff, EOI};
    const size_t missing = std::equal(end, end + 2, jpeg.data + jpeg.size - 2) ? 0 : 2;
    StagedSource source{std::unique_ptr<uint8_t[]>(new uint8_t[jpeg.size + missing]), jpeg.size + missing, true};
    std::copy_n(end, missing, std::copy_n(jpeg.data, jpeg.size, source.bytes.get()));
    return source;
}

// Nothing if the file is for the CPU. `area` is upright, in reduced pixels.
StagedSource coded_source(ImageFile& file, Grid grid, Rect area) {
    if (file.header().progressive) return {};
    const int r = grid.reduction;
    const Rect full = shifted({area.x0 * r, area.y0 * r, area.x1 * r, area.y1 * r}, -grid.offset_x, -grid.offset_y);
    const EncodedArea part = file.encoded(overlap(full, {0, 0, file.size().width, file.size().height}));
    if (!suits_decoders(part.jpeg)) return {};

    StagedSource source = closed_copy(part.jpeg);
    const Orientation turn = file.orientation(r);
    const auto stored = [&](int dx, int dy) {
        const Rect pixel = turn.stored(shifted({area.x0, area.y0, area.x0 + 1, area.y0 + 1}, dx, dy));
        return Unpack::Offset{pixel.x0 * r - part.covers.x0, pixel.y0 * r - part.covers.y0};
    };
    const Unpack::Offset corner = stored(0, 0), right = stored(1, 0), below = stored(0, 1);
    source.unpack = {{width(area), height(area)}, {width(part.covers), height(part.covers)}, nullptr, corner,
                     {right.x - corner.x, right.y - corner.y}, {below.x - corner.x, below.y - corner.y}, r, nullptr};
    // GPU decoders pass over damage, and whether a file is bad must not depend on the device.
    if (!file.sound()) file.decode(8, {});
    return source;
}

RenderOrder unshared(RenderOrder order, bool leave_coded) {
    order.share_images = !leave_coded;  // a shared image would be decoded on the CPU
    return order;
}

}  // namespace

StagingJob::StagingJob(RenderOrder order, const uint8_t* memory, bool leave_coded)
    : RenderJob(unshared(std::move(order), leave_coded)), memory_(memory), leave_coded_(leave_coded), staged_(order_.samples.size()) {
    for (const OrderedSample& sample : order_.samples)
        if ((sample.slot - memory_) % element_size(sample.output.element)) throw std::invalid_argument("a slot is misaligned");
}

void StagingJob::render(int sample, Workspace& workspace) {
    SampleSources& sources = workspace.sources;
    const SamplePlan& plan = sources.plan;
    const OrderedSample& ordered = order_.samples[sample];
    StagedSample staged{plan, {plan.stages, plan.stages + plan.stage_count}, {plan.tiles, plan.tiles + plan.tile_count},
                        sources.regions, {}, ordered.output, ordered.slot - memory_};
    for (int s = 0; s < plan.source_count; ++s) staged.sources.push_back(stage(sources, s));
    staged_[sample] = std::move(staged);
}

StagedSource StagingJob::stage(SampleSources& sources, int index) const {
    const Rect area = sources.regions.sources[index];
    StagedSource source;
    if (ImageFile* file = sources.jpeg(index); file && leave_coded_ && !empty(area)) {
        Stopwatch watch;
        source = coded_source(*file, sources.grids[index], area);
        sources.spent.decode += watch.lap();
        if (source.bytes) return source;
    }
    const View view = sources.pixels(index);  // even if none is seen, so that a bad file is found
    if (empty(area)) return source;
    keep_triples(view, area, *order_.kernels, source);
    const Extent extent{width(area), height(area)};
    source.unpack = {extent, extent, nullptr, {0, 0}, {1, 0}, {0, 1}, 1, nullptr};
    return source;
}

std::vector<std::vector<StagedSample>> StagingJob::take_waves(size_t bytes) {
    std::vector<std::vector<StagedSample>> waves;
    size_t used = 0;
    for (std::optional<StagedSample>& sample : staged_) {
        if (!sample) continue;
        const Schedule alone = make_schedule(&*sample, 1, {}, nullptr);
        size_t needed = alone.upload_size + alone.scratch_size;
        for (const StagedSource& source : sample->sources)
            if (source.coded) needed += 3 * size_t(source.unpack.given.width) * source.unpack.given.height;
        if ((used += needed) > bytes || waves.empty()) waves.emplace_back(), used = needed;
        waves.back().push_back(*std::exchange(sample, std::nullopt));
    }
    return waves;
}

void decode_on_host(StagedSource& source, const Kernels& kernels) {
    const Rect all{0, 0, source.unpack.given.width, source.unpack.given.height};
    Buffer buffer;
    Pixel* pixels = buffer.take<Pixel>(size_t(all.x1) * all.y1);
    // The file was found sound with slack after it. Without, libjpeg reads the last blocks by stricter rules.
    std::vector<uint8_t> jpeg(source.size + TURBO_SLACK);
    std::copy_n(source.bytes.get(), source.size, jpeg.data());
    TurboDecoder().decode({jpeg.data(), source.size}, all, 1, all, pixels, all.x1);
    keep_triples({pixels, all.x1, all}, all, kernels, source);
}

}  // namespace fastdl::gpu
