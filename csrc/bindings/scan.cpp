// Looks at many files in one call, without the interpreter's lock, so that threads can share a scan.
#include <map>

#include "bindings/python.h"
#include "engine/image_file.h"
#include "io/table.h"

namespace fastdl {
namespace {

template <class T>
py::array_t<T> to_array(const std::vector<T>& items) { return py::array_t<T>(py::ssize_t(items.size()), items.data()); }

// Returns {position: cause} for the files that were bad.
template <class Visit>
py::dict for_each_file(const py::list& paths, Visit visit) {
    std::vector<std::string> names;
    for (py::handle path : paths) names.push_back(file_name(path));
    std::map<size_t, std::string> causes;
    {
        const WithoutGil released;
        for (size_t i = 0; i < names.size(); ++i) {
            try {
                visit(i, names[i]);
            } catch (const BadFile& bad) {
                causes[i] = bad.what();
            }
        }
    }
    py::dict failed;
    for (const auto& [i, cause] : causes) failed[py::int_(i)] = message(cause);
    return failed;
}

py::tuple stamp_files(const py::list& paths) {
    py::array_t<uint64_t> hashes(py::ssize_t(paths.size()));
    py::array_t<bool> settled(py::ssize_t(paths.size()));
    for_each_file(paths, [hash = hashes.mutable_data(), calm = settled.mutable_data()](size_t i, const std::string& path) {
        const Stamp stamp = stamp_of(path);
        // With the name, because network file systems give inode numbers out afresh at each mount.
        hash[i] = stamp.hash ? stamp.hash ^ std::hash<std::string>()(path) >> 1 : 0;
        calm[i] = stamp.settled;
    });
    return py::make_tuple(hashes, settled);
}

template <Size (ImageFile::*LOOK)(const std::string&)>
py::tuple image_sizes(const py::list& paths) {
    std::vector<int32_t> sizes(2 * paths.size());
    ImageFile file;
    const py::dict failed = for_each_file(paths, [&](size_t i, const std::string& path) {
        const Size size = (file.*LOOK)(path);
        sizes[2 * i] = size.width, sizes[2 * i + 1] = size.height;
    });
    return py::make_tuple(to_array(sizes).reshape({-1, 2}), failed);
}

py::tuple read_tables(const py::list& paths, size_t max_size) {
    Table table;
    std::vector<int64_t> files;
    std::string text;
    const py::dict failed = for_each_file(paths, [&](size_t i, const std::string& path) {
        const File file(path, max_size);
        text.resize(file.size());
        file.read(0, text.size(), text.data());
        table.append(text);
        files.resize(table.lines.size(), int64_t(i));
    });
    return py::make_tuple(to_array(table.values), to_array(table.row_ends), to_array(files), to_array(table.lines), failed);
}

}  // namespace

void bind_scan(py::module_& module) {
    module.def("stamp_files", &stamp_files);
    module.def("probe_images", &image_sizes<&ImageFile::probe>);
    module.def("peek_images", &image_sizes<&ImageFile::peek>);
    module.def("read_tables", &read_tables);
}

}  // namespace fastdl
