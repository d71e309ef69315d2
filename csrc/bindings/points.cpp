#include "bindings/python.h"
#include "cache/digest.h"
#include "engine/point_job.h"
#include "io/file.h"
#include "points/text.h"

namespace fastdl {
namespace {

using points::Cloud, points::Columns, points::Number, points::Step, points::View;
template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Steps = std::vector<std::pair<int, std::vector<double>>>;
using Order = std::tuple<std::shared_ptr<Cloud>, std::vector<std::shared_ptr<Mapping>>, Steps, Steps, uint64_t>;

// In the order of `Number`.
py::tuple readable_dtypes() {
    using D = py::dtype;
    return py::make_tuple(D::of<double>(), D::of<float>(), D::of<uint8_t>(), D::of<uint16_t>(), D::of<int16_t>(),
                          D::of<int32_t>(), D::of<int64_t>());
}

Columns columns_of(const py::array& array, py::ssize_t least_width, py::ssize_t rows) {
    if (array.ndim() != 2 || array.shape(0) != rows || !rows || size_t(rows) > points::MAX_POINTS || array.shape(1) < least_width)
        throw py::value_error("an array of points has the wrong shape");
    const auto number = Number(readable_dtypes().attr("index")(array.dtype()).cast<int>());
    return {static_cast<const char*>(array.data()), number, size_t(rows), int(array.shape(1)), array.strides(0), array.strides(1)};
}

std::shared_ptr<Cloud> make_cloud(const py::array& coord, const std::optional<py::array>& feat, const std::optional<py::array>& label) {
    const py::ssize_t rows = py::len(coord);
    return std::make_shared<Cloud>(columns_of(coord, 3, rows), feat ? columns_of(*feat, 3, rows) : Columns{},
                                   label ? columns_of(*label, 1, rows) : Columns{}, keep_alive(py::make_tuple(coord, feat, label)));
}

std::vector<Step> read_steps(const Steps& given) {
    std::vector<Step> steps;
    for (const auto& [kind, values] : given) {
        if (kind < 0 || kind > points::TO_FLOAT || values.size() > 9) throw py::value_error("invalid step");
        std::copy(values.begin(), values.end(), steps.emplace_back(Step{points::StepKind(kind), {}}).values.begin());
    }
    return steps;
}

template <class Compute>
auto without_gil(Compute compute) {
    const WithoutGil released;
    return compute();
}

// An array that takes over the vector's memory.
template <class T>
Array<T> adopt(std::vector<T> items) {
    auto* kept = new std::vector<T>(std::move(items));
    const py::capsule owner(kept, [](void* held) { delete static_cast<std::vector<T>*>(held); });
    return Array<T>(py::ssize_t(kept->size()), kept->data(), owner);
}

Array<double> apply_steps(const py::array& array, const Steps& given) {
    const Columns columns = columns_of(array, 3, py::len(array));
    Array<double> result({py::ssize_t(columns.rows), py::ssize_t(3)});
    without_gil([&, steps = read_steps(given), out = result.mutable_data()] {
        const View view(columns, {}, steps);
        points::Block block;
        points::for_each_block(nullptr, view.size(), [&](points::Rows rows) {
            view.load(rows, block);
            for (int i = 0; i < rows.count; ++i)
                for (int a = 0; a < 3; ++a) out[3 * rows[i] + a] = block.axis[a][i];
        });
    });
    return result;
}

points::KeyType key_type(bool ravel) { return ravel ? points::KeyType::RAVEL : points::KeyType::FNV; }

Array<int64_t> pick(const Cloud& cloud, double size, bool ravel, uint64_t key) {
    return adopt(without_gil([&] {
        View view(cloud.coord, cloud.survey().coord);
        const points::Grid grid(view.bounds(), size);
        std::vector<uint32_t> rows = pick_rows(view, grid, key);
        sort_by_key(view, grid, key_type(ravel), rows);
        return std::vector<int64_t>(rows.begin(), rows.end());
    }));
}

py::tuple group(const Cloud& cloud, double size, bool ravel, bool from_minimum) {
    Array<int64_t> order(py::ssize_t(cloud.size()));
    const auto counts = adopt(without_gil([&, out = order.mutable_data()] {
        View view(cloud.coord, cloud.survey().coord);
        if (from_minimum) view.subtract_minimum();
        return group_rows(view, {view.bounds(), size}, key_type(ravel), out);
    }));
    return py::make_tuple(order, counts);
}

py::tuple take(const Cloud& cloud, const Array<int64_t>& rows) {
    const py::ssize_t count = rows.size();
    const auto is_outside = [&](int64_t row) { return uint64_t(row) >= cloud.size(); };
    if (!cloud.feat.width || !cloud.label.width || std::any_of(rows.data(), rows.data() + count, is_outside))
        throw py::value_error("the cloud has no such rows");
    Array<float> coord({count, py::ssize_t(3)}), feat({count, py::ssize_t(cloud.feat.width)});
    Array<int64_t> label(count);
    const points::Destination into{coord.mutable_data(), feat.mutable_data(), label.mutable_data(), nullptr};
    without_gil([&, first = rows.data()] { points::Sample(cloud, {first, first + count}).write(into); });
    return py::make_tuple(coord, feat, label);
}

std::shared_ptr<PointJob> point_job(const std::vector<Order>& given, const std::tuple<double, size_t, bool, bool, bool>& settings,
                                    Array<int64_t> sizes, Array<float> coord, Array<float> feat, Array<int64_t> label,
                                    std::optional<Array<int64_t>> cells) {
    const auto [voxel_size, limit, random_centre, shuffle, pointcept] = settings;
    std::vector<PointOrder> orders;
    py::ssize_t most = 0;
    for (const auto& [cloud, files, coord_steps, colour_steps, key] : given) {
        if (!cloud || !cloud->feat.width || cloud->feat.width != feat.shape(1) || !cloud->label.width)
            throw py::value_error("a cloud does not suit the batch");
        orders.push_back({cloud, files, read_steps(coord_steps), read_steps(colour_steps), key});
        most += py::ssize_t(std::min(limit, cloud->size()));
    }
    if (!limit || !(voxel_size >= 0) || (cells && !voxel_size)) throw py::value_error("invalid sampling");
    if (size_t(sizes.size()) < orders.size() || coord.size() < 3 * most || feat.size() < feat.shape(1) * most ||
        label.size() < most || (cells && cells->size() < 3 * most))
        throw py::value_error("the batch is too small for its samples");
    const points::Destination batch{coord.mutable_data(), feat.mutable_data(), label.mutable_data(), cells ? cells->mutable_data() : nullptr};
    return std::make_shared<PointJob>(std::move(orders), points::Sampling{voxel_size, limit, random_centre, shuffle, pointcept}, batch,
                                      feat.shape(1), sizes.mutable_data(), keep_alive(py::make_tuple(sizes, coord, feat, label, cells)));
}

// Turns a BadFile into fastdl.BadFileError.
template <class Read>
auto reading(py::handle path, Read read) {
    try {
        return without_gil([&, name = file_name(path)] { return read(name); });
    } catch (const BadFile& bad) {
        const py::object type = py::module_::import("fastdl._errors").attr("BadFileError");
        py::set_error(type, type(bad.error ? py::cast(bad.error) : py::none(), message(bad.what()), path));
        throw py::error_already_set();
    }
}

// Returns the records' bytes, the number of values on a line, and whether those after the coordinates take a byte each.
py::tuple read_point_text(const std::vector<std::pair<py::object, std::optional<double>>>& files, int width, size_t total_size) {
    if (width && width < 3) throw py::value_error("a point has three coordinates");
    points::TextReader reader(width, total_size);
    for (const auto& file : files) reading(file.first, [&](const std::string& name) { reader.read(name, file.second); });
    return py::make_tuple(adopt(std::move(reader.records)), reader.width(), reader.has_bytes());
}

}  // namespace

void bind_points(py::module_& module) {
    module.attr("POINT_DTYPES") = readable_dtypes();
    module.attr("MAX_POINTS") = points::MAX_POINTS;
#define KIND(name) module.attr("STEP_" #name) = int(points::name)
    KIND(LINEAR), KIND(MATRIX), KIND(NOISE), KIND(CLIP), KIND(HUE_SATURATION), KIND(STRETCH), KIND(CENTRE);

    py::class_<Mapping, std::shared_ptr<Mapping>>(module, "Mapping", py::buffer_protocol())
        .def(py::init([](py::handle path) { return reading(path, [](const std::string& name) { return std::make_shared<Mapping>(name); }); }))
        .def("has_shrunk", &Mapping::has_shrunk)
        .def_buffer([](Mapping& file) { return py::buffer_info(reinterpret_cast<const uint8_t*>(file.data()), py::ssize_t(file.size())); });

    py::class_<Cloud, std::shared_ptr<Cloud>>(module, "Cloud")
        .def(py::init(&make_cloud))
        .def("check", [](const Cloud& cloud) { cloud.survey(); }, py::call_guard<WithoutGil>())
        .def("pick", &pick)
        .def("group", &group)
        .def("take", &take);

    py::class_<PointJob, Job, std::shared_ptr<PointJob>>(module, "PointJob")
        .def("up_to_date", [](const PointJob&) { return true; })  // a file that has changed is opened as another Cloud
        .def("timings", [](PointJob& job) {
            const PointJob::Spent spent = job.spent();
            return std::tuple(spent.surveying, 0.0, spent.sampling);
        })
        .def("failures", [](const PointJob& job) {
            py::list found;
            for (size_t sample = 0; sample < job.failures().size(); ++sample)
                if (const auto& cause = job.failures()[sample]) found.append(py::make_tuple(sample, *cause));
            return found;
        });

    const auto exact = [](const char* name) { return py::arg(name).noconvert(); };
    module.def("point_job", &point_job, py::arg("orders"), py::arg("sampling"), exact("sizes"), exact("coord"), exact("feat"),
               exact("label"), exact("cells"));
    module.def("digest", [](const Array<uint8_t>& bytes) {
        return without_gil([data = bytes.data(), size = size_t(bytes.size())] { return digest(data, size); });
    });
    module.def("apply_point_steps", &apply_steps);
    module.def("read_point_text", &read_point_text);
}

}  // namespace fastdl
