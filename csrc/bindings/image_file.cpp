// The fetch and decode steps alone. An object serves one thread.
#include "engine/image_file.h"

#include "bindings/python.h"

namespace fastdl {
namespace {

using Corners = std::tuple<int, int, int, int>;

Corners corners_of(Rect r) { return {r.x0, r.y0, r.x1, r.y1}; }

class FetchedFile {
public:
    std::pair<int, int> fetch(py::handle path) {
        fetched_ = false;
        if (!(fetched_ = file_.fetch(File(file_name(path), MAX_FILE_SIZE)))) throw py::value_error("only Pillow can decode this file");
        return {file_.size().width, file_.size().height};
    }

    void decode(int reduction, Corners corners) {
        view_ = {}, area_ = checked(reduction, corners);
        view_ = file_.decode(reduction, area_);
    }

    py::array_t<uint8_t> pixels() const {
        const Rect area = view_.pixels ? area_ : Rect{};
        py::array_t<uint8_t> copy({height(area), width(area), int(sizeof(Pixel))});
        for (int y = 0; y < height(area); ++y)
            std::memcpy(copy.mutable_data(y), pixel_at(view_, area.x0, area.y0 + y), width(area) * sizeof(Pixel));
        return copy;
    }

    py::tuple encoded(Corners corners) {
        view_ = {};
        const Rect area = checked(1, corners);
        if (empty(area)) throw py::value_error("the area is empty");
        const auto [jpeg, covers, wanted] = file_.encoded(area);
        return py::make_tuple(py::bytes(reinterpret_cast<const char*>(jpeg.data), jpeg.size), corners_of(covers), corners_of(wanted));
    }

private:
    Rect checked(int reduction, Corners corners) const {
        if (!fetched_ || (reduction != 1 && reduction != 2 && reduction != 4 && reduction != 8))
            throw py::value_error("it takes a fetched file, and a reduction of 1, 2, 4 or 8");
        const auto [x0, y0, x1, y1] = corners;
        const Orientation turn = file_.orientation(reduction);
        return overlap({x0, y0, x1, y1}, {0, 0, turn.upright_width, turn.upright_height});
    }

    ImageFile file_;
    bool fetched_ = false;
    Rect area_{};
    View view_{};
};

bool is_cut_short(py::handle path) {
    const std::string name = file_name(path);
    const py::gil_scoped_release released;
    try {
        if (ImageFile file; file.fetch(File(name, MAX_FILE_SIZE))) file.decode(8, {});
        return false;
    } catch (const BadFile& bad) {
        return !std::strcmp(bad.what(), CUT_SHORT);
    }
}

}  // namespace

void bind_image_file(py::module_& module) {
    py::class_<FetchedFile>(module, "ImageFile")
        .def(py::init<>())
        .def("fetch", &FetchedFile::fetch)
        .def("decode", &FetchedFile::decode)
        .def("pixels", &FetchedFile::pixels)
        .def("encoded", &FetchedFile::encoded);
    module.def("is_cut_short", is_cut_short);
    module.def("seek_counts", [] { return std::tuple(indices_built.load(), cuts_made.load()); });
}

}  // namespace fastdl
