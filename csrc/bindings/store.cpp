#include "cache/store.h"

#include "bindings/python.h"

namespace fastdl {

void bind_store(py::module_& module) {
    using Pair = std::pair<uint64_t, uint64_t>;
    const auto text = [](const uint8_t* data, size_t size) { return py::bytes(reinterpret_cast<const char*>(data), size); };

    py::class_<Store, std::shared_ptr<Store>>(module, "Store")
        .def(py::init([](py::handle path, uint64_t capacity, const py::object& owner) {
            return std::make_shared<Store>(file_name(path), capacity, keep_alive(owner));
        }))
        .def("find", [text](const Store& store, Pair key) -> py::object {
            std::vector<uint8_t> found;
            return store.find({key.first, key.second}, found) ? py::object(text(found.data(), found.size())) : py::none();
        })
        .def("view", [text](const Store& store, Pair key) -> py::object {
            const ByteSpan found = store.view({key.first, key.second});
            return found.data ? py::object(text(found.data, found.size)) : py::none();
        })
        .def("add", [](Store& store, Pair key, const std::string& bytes) {
            const WithoutGil released;
            return store.add({key.first, key.second}, {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
        })
        .def("limit_to", &Store::limit_to)
        .def("size", &Store::size);
    module.def("set_seek_store", &set_seek_store, py::arg("store").none(true));
}

}  // namespace fastdl
