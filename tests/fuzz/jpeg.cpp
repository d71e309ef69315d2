// Mutates JPEG files and their seek indices, for a build with sanitizers. `make fuzz` runs it.
//
//   jpeg FOLDER SECONDS SEED TURBOJPEG...
//
// It takes the first TurboJPEG library that will do.
// FOLDER has the first files under seeds/. The file in hand is FOLDER/current.jpg, which a failure leaves behind.
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>

#include "engine/image_file.h"
#include "jpeg/cut.h"

namespace {

using namespace fastdl;
using Bytes = std::vector<uint8_t>;

constexpr long long MAX_DECODED_PIXELS = 1 << 20;
constexpr size_t TRAILER = 2048;  // small files get no index

std::mt19937_64 generator;
size_t below(size_t limit) { return generator() % limit; }

void require(bool holds, const char* claim) {
    if (holds) return;
    std::fprintf(stderr, "failed: %s\n", claim);
    std::abort();
}

// Half of the changes fall among the first `head` bytes.
void mutate(Bytes& bytes, size_t head) {
    for (size_t changes = 1 + below(1 + below(4)); changes-- && bytes.size() > 8;) {
        const size_t at = below(below(2) ? std::min(head, bytes.size()) : bytes.size());
        const size_t length = std::min(1 + below(1 << below(8)), bytes.size() - at);
        const auto place = bytes.begin() + at;
        const uint8_t extremes[] = {0, 1, 2, 0x10, 0x11, 0x12, 0x21, 0x22, 0x7f, 0x80, 0xf0, 0xff};
        switch (below(12)) {
        case 0: bytes.erase(place, place + length); break;
        case 1: bytes.resize(at + 1); break;
        case 2: bytes.insert(place, {0xff, uint8_t(0xc0 + below(64))}); break;
        case 3: std::fill_n(place, length, extremes[below(sizeof extremes)]); break;
        case 4: {
            const Bytes piece(place, place + length);
            bytes.insert(bytes.begin() + below(bytes.size()), piece.begin(), piece.end());
            break;
        }
        case 5: std::swap(*place, bytes[std::min(at + 1 + below(4), bytes.size() - 1)]); break;
        case 6: *place = extremes[below(sizeof extremes)]; break;
        case 7: *place += below(2) ? 1 : -1; break;
        default: *place ^= 1 << below(8);
        }
    }
}

Rect random_area(int width, int height) {
    const int x = int(below(width)), y = int(below(height));
    return {x, y, x + 1 + int(below(width - x)), y + 1 + int(below(height - y))};
}

// In buffers of the exact size, so that the sanitizer sees any read past them. False if it is too large to decode.
bool use_false_indices(Bytes file) {
    static Cutter cutter;
    file.shrink_to_fit();
    const ByteSpan bytes{file.data(), file.size()};
    JpegHeader header;
    ScanLayout layout;
    try {
        if (!is_jpeg(bytes) || !read_header(bytes, header)) return true;
        if (header.ordinary) tidy_header(file.data(), file.size(), header);
        check_scans(bytes, header);
    } catch (const BadFile&) {
        if (!header.first_scan) return true;
    }
    const Bytes index = read_layout(bytes, header, layout) ? cutter.index(layout) : Bytes();
    for (int round = 0; !index.empty() && round < 6; ++round) {
        Bytes given = index;
        if (round) mutate(given, 8);
        given.shrink_to_fit();
        Rect area = random_area(layout.width, layout.height);
        area.x0 -= area.x0 % layout.mcu_width, area.y0 -= area.y0 % layout.mcu_height;
        Buffer out;
        const ByteSpan cut = cutter.cut(layout, {given.data(), given.size()}, area, out);
        require(round || cut.data, "a true index gives a cut");
    }
    return 1LL * header.width * header.height <= MAX_DECODED_PIXELS;
}

// The pixels of the area that `seed` draws, or nothing if the file is bad.
std::optional<std::vector<Pixel>> decode(const std::string& path, std::shared_ptr<Store> store, uint64_t seed) {
    static ImageFile file;
    generator.seed(seed);
    set_seek_store(store);
    std::vector<Pixel> pixels;
    try {
        if (!file.fetch(File(path, MAX_FILE_SIZE))) return pixels;
        const int reduction = 1 << below(4);
        const Rect area = random_area(file.orientation(reduction).upright_width, file.orientation(reduction).upright_height);
        const View view = file.decode(reduction, area);
        for (int y = area.y0; y < area.y1; ++y) pixels.insert(pixels.end(), pixel_at(view, area.x0, y), pixel_at(view, area.x1, y));
        return pixels;
    } catch (const BadFile&) {
        return {};
    }
}

std::vector<Bytes> read_seeds(const std::filesystem::path& folder) {
    std::vector<Bytes> seeds;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
        std::ifstream file(entry.path(), std::ios::binary);
        seeds.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    }
    std::sort(seeds.begin(), seeds.end());
    return seeds;
}

}  // namespace

int main(int count, char** arguments) {
    require(count > 4 && std::any_of(arguments + 4, arguments + count, bind_turbojpeg), "the arguments are FOLDER SECONDS SEED TURBOJPEG...");
    const std::filesystem::path folder = arguments[1], current = folder / "current.jpg";
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(std::stoi(arguments[2]));
    generator.seed(std::stoull(arguments[3]));
    const std::vector<Bytes> seeds = read_seeds(folder / "seeds");
    std::filesystem::remove(folder / "store");
    const auto store = std::make_shared<Store>(folder / "store", 1 << 30);

    long long files = 0, bad = 0;
    for (Bytes bytes; std::chrono::steady_clock::now() < end; ++files) {
        bytes = seeds[below(seeds.size())];
        mutate(bytes, 700);
        Bytes padded = bytes;
        padded.resize(bytes.size() + (below(8) ? TRAILER : 0));
        std::filesystem::remove(current);  // some file systems flush a file that is rewritten in place
        std::ofstream(current, std::ios::binary).write(reinterpret_cast<const char*>(padded.data()), padded.size());
        if (!use_false_indices(bytes)) continue;
        const uint64_t seed = generator();
        const auto expected = decode(current, nullptr, seed);
        require(decode(current, store, seed) == expected, "an index changes neither the pixels nor the verdict");
        bad += !expected;
    }
    std::printf("%lld files: %lld bad, %lld indexed, %lld cuts compared\n", files, bad, indices_built.load(), cuts_made.load());
}
