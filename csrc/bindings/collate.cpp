// Collates the common cases, and hands the rest to torch, so that its results and errors stand.
#include <algorithm>
#include <cstring>

#include "bindings/tensors.h"

namespace fastdl {
namespace {

// A tuple keeps the samples alive while the lock is released, whatever happens to the caller's list.
py::tuple snapshot(py::handle batch) { return checked(PySequence_Tuple(batch.ptr())); }

py::handle item(const py::tuple& items, size_t i) { return PyTuple_GET_ITEM(items.ptr(), Py_ssize_t(i)); }

bool have_one_type(const py::tuple& items) {
    const py::handle type = py::type::handle_of(item(items, 0));
    return std::all_of(items.begin(), items.end(), [&](py::handle one) { return py::type::handle_of(one).is(type); });
}

// Methods that return a null object have declined.
class Collator {
public:
    Collator(const Torch& torch, py::module_ stock, py::object other_leaf, py::object other_container)
        : torch_(torch),
          stock_collate_(stock.attr("collate")),
          tensor_fn_(stock.attr("collate_tensor_fn")),
          array_fn_(stock.attr("collate_numpy_array_fn")),
          scalar_fn_(stock.attr("collate_numpy_scalar_fn")),
          float_fn_(stock.attr("collate_float_fn")),
          int_fn_(stock.attr("collate_int_fn")),
          text_fn_(stock.attr("collate_str_fn")),
          stack_(py::module_::import("torch").attr("stack")),
          other_leaf_(other_leaf),
          other_container_(other_container) {}

    py::object collate(py::handle batch, const py::dict& fn_map) const {
        if (!(PyList_Check(batch.ptr()) || PyTuple_Check(batch.ptr())) || !py::len(batch)) {
            return stock_collate_(batch, py::arg("collate_fn_map") = fn_map);
        }
        const py::object fn = function_for(checked(PySequence_GetItem(batch.ptr(), 0)), fn_map);
        if (fn.is(text_fn_)) return py::reinterpret_borrow<py::object>(batch);
        const py::tuple samples = snapshot(batch);
        if (!samples.size()) throw py::type_error("batch yields no samples");
        if (fn) {
            const py::object result = leaf(samples, fn, fn_map);
            return result ? result : call(other_leaf_, batch, fn_map, fn);
        }
        if (Py_EnterRecursiveCall(" while collating")) throw py::error_already_set();
        struct Level {
            ~Level() { Py_LeaveRecursiveCall(); }
        } level;
        const bool is_dict = PyDict_CheckExact(item(samples, 0).ptr());
        const py::object result = is_dict ? dicts(samples, fn_map) : sequences(samples, fn_map);
        return result ? result : call(other_container_, batch, fn_map);
    }

private:
    static py::object function_for(py::handle sample, const py::dict& fn_map) {
        if (PyObject* exact = PyDict_GetItem(fn_map.ptr(), py::type::handle_of(sample).ptr())) {
            return py::reinterpret_borrow<py::object>(exact);
        }
        for (const auto [type, fn] : fn_map) {
            const auto held = py::reinterpret_borrow<py::object>(fn);
            if (py::isinstance(sample, type)) return held;
        }
        return {};
    }

    py::object leaf(const py::tuple& samples, py::handle fn, const py::dict& fn_map) const {
        PyObject* first = item(samples, 0).ptr();
        if (fn.is(tensor_fn_)) return tensors(samples);
        // torch turns arrays into tensors, and looks those up again.
        if (fn.is(array_fn_) && PyDict_GetItem(fn_map.ptr(), torch_.tensor_type.ptr()) == tensor_fn_.ptr()) {
            return stack(samples, &Torch::view_array);
        }
        if (!have_one_type(samples)) return {};
        if (fn.is(float_fn_) && PyFloat_CheckExact(first)) return numbers<double>(samples, PyFloat_AsDouble);
        if (fn.is(int_fn_) && PyLong_CheckExact(first)) return numbers<int64_t>(samples, PyLong_AsLongLong);
        if (fn.is(int_fn_) && PyBool_Check(first)) return numbers<uint8_t>(samples, PyObject_IsTrue);
        return fn.is(scalar_fn_) && PyObject_CheckBuffer(first) ? numpy_scalars(samples) : py::object();
    }

    py::object tensors(const py::tuple& samples) const {
        if (py::object result = stack(samples, &Torch::view_tensor)) return result;
        // This is all that torch's function would do with such a first sample.
        View first;
        const bool is_plain = torch_.allocates_as_usual() && torch_.view_tensor(item(samples, 0), first);
        return is_plain ? call(stack_, samples) : py::object();
    }

    py::object stack(const py::tuple& samples, bool (Torch::*view_of)(py::handle, View&) const) const {
        View first, view;
        if (!(torch_.*view_of)(item(samples, 0), first) || !first.is_dense() || first.rank == View::MAX_RANK) return {};
        if (torch_.copies_in_parallel(first.count())) return {};
        std::vector<const char*> rows(samples.size(), first.data);
        for (size_t i = 1; i < rows.size(); ++i) {
            if (!(torch_.*view_of)(item(samples, i), view) || !view.matches(first) || !view.is_dense()) return {};
            rows[i] = view.data;
        }
        const py::object dtype = torch_.dtype_of(item(samples, 0));
        return torch_.make(first.times(rows.size()), dtype, [&](char* out) { copy_rows(rows, first.bytes(), out); });
    }

    py::object scalars(const py::tuple& samples, py::handle dtype, const void* values, size_t bytes) const {
        return torch_.make({int64_t(samples.size())}, dtype, [&](char* out) { std::memcpy(out, values, bytes); });
    }

    template <class T, class Convert>
    py::object numbers(const py::tuple& samples, Convert convert) const {
        std::vector<T> values(samples.size());
        for (size_t i = 0; i < values.size(); ++i) {
            values[i] = T(convert(item(samples, i).ptr()));
            if (values[i] == T(-1) && PyErr_Occurred()) return PyErr_Clear(), py::object();
        }
        const py::handle dtype = torch_.dtype_for(py::type::handle_of(item(samples, 0)));
        return scalars(samples, dtype, values.data(), values.size() * sizeof(T));
    }

    py::object numpy_scalars(const py::tuple& samples) const {
        const py::handle dtype = torch_.dtype_for(py::type::handle_of(item(samples, 0)));
        if (!dtype) return {};
        std::string values;
        for (py::handle sample : samples) {
            Py_buffer buffer;
            if (PyObject_GetBuffer(sample.ptr(), &buffer, PyBUF_SIMPLE)) throw py::error_already_set();
            values.append(static_cast<const char*>(buffer.buf), size_t(buffer.len));
            PyBuffer_Release(&buffer);
        }
        return scalars(samples, dtype, values.data(), values.size());
    }

    py::object dicts(const py::tuple& samples, const py::dict& fn_map) const {
        if (!have_one_type(samples)) return {};
        py::dict result;
        for (py::handle key : snapshot(item(samples, 0))) {
            const py::list column(samples.size());
            for (size_t i = 0; i < samples.size(); ++i) {
                py::object value = checked(PyObject_GetItem(item(samples, i).ptr(), key.ptr()));
                PyList_SET_ITEM(column.ptr(), i, value.release().ptr());
            }
            result[key] = collate(column, fn_map);
        }
        return std::move(result);
    }

    py::object sequences(const py::tuple& samples, const py::dict& fn_map) const {
        const py::handle first = item(samples, 0);
        if (!have_one_type(samples) || !(is_list_or_tuple(first) || is_plain_namedtuple(first))) return {};
        const Py_ssize_t width = PySequence_Fast_GET_SIZE(first.ptr());
        // Every column is taken before a user's function runs, which could change the samples.
        std::vector<py::tuple> columns;
        for (Py_ssize_t field = 0; field < width; ++field) columns.emplace_back(samples.size());
        for (size_t i = 0; i < samples.size(); ++i) {
            PyObject* sample = item(samples, i).ptr();
            if (PySequence_Fast_GET_SIZE(sample) != width) return {};
            for (Py_ssize_t field = 0; field < width; ++field) {
                PyTuple_SET_ITEM(columns[size_t(field)].ptr(), i, Py_NewRef(PySequence_Fast_GET_ITEM(sample, field)));
            }
        }
        py::list result;
        for (const py::tuple& column : columns) result.append(collate(column, fn_map));
        return is_list_or_tuple(first) ? py::object(result) : py::type::handle_of(first)(*result);
    }

    static bool is_plain_namedtuple(py::handle sample) {
        const PyTypeObject* type = Py_TYPE(sample.ptr());
        return type->tp_base == &PyTuple_Type && PyTuple_GET_SIZE(type->tp_bases) == 1 &&
               type->tp_iter == PyTuple_Type.tp_iter && py::hasattr(sample, "_fields");
    }

    Torch torch_;
    py::object stock_collate_, tensor_fn_, array_fn_, scalar_fn_, float_fn_, int_fn_, text_fn_;
    py::object stack_, other_leaf_, other_container_;
};

// Dense arrays of one type and rank, whose sizes may differ.
struct Ragged {
    py::tuple samples;
    View first;
    std::vector<Piece> pieces;
    py::array_t<int64_t> sizes;

    bool read(const Torch& torch, py::handle batch, bool only_length_differs) {
        samples = snapshot(batch);
        if (!samples.size() || !torch.view_either(item(samples, 0), first)) return false;
        if (!first.rank || first.rank == View::MAX_RANK) return false;
        sizes = py::array_t<int64_t>({samples.size(), first.rank});
        int64_t* size = sizes.mutable_data();
        for (py::handle sample : samples) {
            View view;
            if (!torch.view_either(sample, view) || !view.is_dense()) return false;
            if (!view.matches(first, only_length_differs ? 1 : first.rank)) return false;
            if (torch.copies_in_parallel(view.count())) return false;
            pieces.push_back({view.data, view.bytes()});
            for (size_t axis = 0; axis < view.rank; ++axis) *size++ = view.axes[axis].size;
        }
        return true;
    }
};

py::object concatenate(const Torch& torch, py::handle batch) {
    Ragged ragged;
    if (!ragged.read(torch, batch, true)) return py::none();
    size_t length = 0;
    for (size_t i = 0; i < ragged.pieces.size(); ++i) length += size_t(ragged.sizes.data()[i * ragged.first.rank]);
    const py::object values = torch.make(ragged.first.times(length, 1), torch.dtype_of(item(ragged.samples, 0)),
                                         [&](char* out) { copy_pieces(ragged.pieces, out); });
    return py::make_tuple(values, ragged.sizes);
}

// `layout(sizes, dtype)` gives the shape of a padded sample and the bytes of the element that fills it.
py::object pad(const Torch& torch, py::handle batch, py::handle layout) {
    Ragged ragged;
    if (!ragged.read(torch, batch, false)) return py::none();
    const size_t rank = ragged.first.rank, count = ragged.pieces.size();
    const Shape sizes(ragged.sizes.data(), ragged.sizes.data() + count * rank);
    const py::object dtype = torch.dtype_of(item(ragged.samples, 0));
    Shape shape;
    std::string fill;
    std::tie(shape, fill) = layout(ragged.sizes, dtype).cast<std::pair<Shape, std::string>>();
    bool fits = shape.size() == rank && fill.size() == ragged.first.item_size;
    for (size_t i = 0; fits && i < sizes.size(); ++i) fits = sizes[i] <= shape[i % rank];
    if (!fits) throw py::value_error("the padded shape or the fill does not fit the samples");
    shape.insert(shape.begin(), int64_t(count));
    const py::object values = torch.make(shape, dtype, [&](char* out) {
        const Piece element{fill.data(), fill.size()};
        size_t slot = fill.size();
        for (size_t axis = 1; axis <= rank; ++axis) slot *= size_t(shape[axis]);
        for (size_t i = 0; i < count; ++i) {
            copy_padded(ragged.pieces[i].data, &sizes[i * rank], &shape[1], rank, element, out + i * slot);
        }
    });
    return py::make_tuple(values, ragged.sizes);
}

}  // namespace

void bind_collate(py::module_& module) {
    py::class_<Torch>(module, "Torch")
        .def(py::init<py::object, py::dict, py::object>())
        .def("concatenate", &concatenate)
        .def("pad", &pad);
    py::class_<Collator>(module, "Collator")
        .def(py::init<const Torch&, py::module_, py::object, py::object>())
        .def("collate", &Collator::collate);
}

}  // namespace fastdl
