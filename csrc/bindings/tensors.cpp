#include "bindings/tensors.h"

namespace fastdl {

size_t View::count(size_t first_axis) const {
    size_t product = 1;
    for (size_t axis = first_axis; axis < rank; ++axis) product *= size_t(axes[axis].size);
    return product;
}

bool View::is_dense(size_t first_axis) const {
    size_t expected = item_size;
    for (size_t axis = rank; axis-- > first_axis; expected *= size_t(axes[axis].size)) {
        if (axes[axis].size != 1 && size_t(axes[axis].stride) != expected) return !count(first_axis);
    }
    return true;
}

bool View::matches(const View& other, size_t first_axis) const {
    if (!has_type_of(other) || rank != other.rank) return false;
    for (size_t axis = first_axis; axis < rank; ++axis) {
        if (axes[axis].size != other.axes[axis].size) return false;
    }
    return true;
}

Shape View::times(size_t count, size_t first_axis) const {
    Shape shape(1 + rank - first_axis, int64_t(count));
    for (size_t axis = first_axis; axis < rank; ++axis) shape[1 + axis - first_axis] = axes[axis].size;
    return shape;
}

Torch::Torch(py::object exchange, py::dict dtypes, py::object allocator)
    : tensor_type(py::module_::import("torch").attr("Tensor")),
      dtypes_(dtypes),
      allocator_(allocator),
      empty_(py::module_::import("torch").attr("empty")),
      empty_keywords_(py::make_tuple(interned("size"), interned("dtype"))),
      to_dlpack_(py::module_::import("torch.utils.dlpack").attr("to_dlpack")),
      threads_(py::module_::import("torch").attr("get_num_threads")),
      is_neg_(tensor_type.attr("is_neg")),
      is_conj_(tensor_type.attr("is_conj")),
      requires_grad_(tensor_type.attr("requires_grad")),
      dtype_(interned("dtype")) {
    const char* name = "dlpack_exchange_api";
    if (!PyCapsule_IsValid(exchange.ptr(), name)) return;
    const auto* table = static_cast<const dlpack::Exchange*>(PyCapsule_GetPointer(exchange.ptr(), name));
    if (table->major == 1 && table->describe) exchange_ = table;
}

bool Torch::describe(py::handle tensor, View& view) const {
    dlpack::Tensor found;
    py::object capsule;  // owns the sizes and strides that `found` points to
    bool described = false;
    if (exchange_) {
        described = exchange_->describe(tensor.ptr(), &found) == 0;
    } else if ((capsule = py::reinterpret_steal<py::object>(PyObject_CallOneArg(to_dlpack_.ptr(), tensor.ptr())))) {
        const auto* held = static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
        if ((described = held)) found = *held;
    }
    if (!described) {  // sparse, nested, quantised or without storage
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) throw py::error_already_set();
        PyErr_Clear();
        return false;
    }
    if (found.device_type != dlpack::CPU || size_t(found.rank) > View::MAX_RANK) return false;
    if (found.code > dlpack::BOOL || found.lanes != 1 || found.bits % 8) return false;
    view.rank = size_t(found.rank), view.item_size = found.bits / 8, view.code = found.code;
    size_t dense = 1;
    for (size_t axis = view.rank; axis--; dense *= size_t(found.shape[axis])) {
        const size_t stride = found.strides ? size_t(found.strides[axis]) : dense;
        view.axes[axis] = {found.shape[axis], int64_t(stride * view.item_size)};
    }
    view.data = found.data ? found.data + found.byte_offset : nullptr;
    return view.data || !dense;
}

bool Torch::view_tensor(py::handle object, View& view) const {
    if (!py::type::handle_of(object).is(tensor_type)) return false;
    if (!describe(object, view)) return false;
    if (view.code == dlpack::INT || view.code == dlpack::UINT || view.code == dlpack::BOOL) return true;
    const descrgetfunc get = Py_TYPE(requires_grad_.ptr())->tp_descr_get;
    if (!get || checked(get(requires_grad_.ptr(), object.ptr(), tensor_type.ptr())).ptr() != Py_False) return false;
    if (view.code == dlpack::COMPLEX && call(is_conj_, object).ptr() != Py_False) return false;
    // Asking costs more than all the rest. A lazily negated tensor is a conjugate's imaginary part, with gaps.
    if (view.count() > 1 && view.is_dense()) return true;
    return call(is_neg_, object).ptr() == Py_False;
}

bool Torch::view_array(py::handle object, View& view) const {
    if (!py::isinstance<py::array>(object)) return false;
    const auto array = py::reinterpret_borrow<py::array>(object);
    const py::dtype dtype = array.dtype();
    if (size_t(array.ndim()) > View::MAX_RANK || !dtype_for(dtype)) return false;
    switch (dtype.kind()) {
        case 'i': view.code = dlpack::INT; break;
        case 'u': view.code = dlpack::UINT; break;
        case 'f': view.code = dlpack::FLOAT; break;
        case 'c': view.code = dlpack::COMPLEX; break;
        default: view.code = dlpack::BOOL;
    }
    view.data = static_cast<char*>(const_cast<void*>(array.data()));
    view.rank = size_t(array.ndim()), view.item_size = size_t(dtype.itemsize());
    for (size_t axis = 0; axis < view.rank; ++axis) {
        view.axes[axis] = {array.shape()[axis], array.strides()[axis]};
        if (view.axes[axis].stride < 0) return false;  // torch refuses these
    }
    return true;
}

bool Torch::view_either(py::handle object, View& view) const {
    return view_tensor(object, view) || view_array(object, view);
}

py::object Torch::dtype_of(py::handle object) const {
    const py::object dtype = object.attr(dtype_);
    return py::type::handle_of(object).is(tensor_type) ? dtype : py::reinterpret_borrow<py::object>(dtype_for(dtype));
}

py::object Torch::allocate(const Shape& shape, py::handle dtype, View& view) const {
    const py::tuple sizes(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) sizes[axis] = py::int_(shape[axis]);
    PyObject* arguments[] = {sizes.ptr(), dtype.ptr()};
    py::object tensor = checked(PyObject_Vectorcall(call(allocator_).ptr(), arguments, 0, empty_keywords_.ptr()));
    bool fits = describe(tensor, view) && view.is_dense() && view.rank == shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) fits = view.axes[axis].size == shape[axis];
    if (!fits) throw py::value_error("the memory for a batch must be a contiguous CPU tensor of the size asked for");
    return tensor;
}

}  // namespace fastdl
