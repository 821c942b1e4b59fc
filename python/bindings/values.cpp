// Between the library's values and Python's.
#include "bindings.h"
#include "core/limits.h"

namespace ferrule::python {

nb::object to_python(std::string_view text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

std::string to_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

static nb::object to_python(const Dim& dim) {
  if (dim.known()) return nb::int_(dim.value());
  return dim.name().empty() ? nb::none() : to_python(dim.name());
}

nb::list to_python(const std::vector<TensorInfo>& infos) {
  nb::list list;
  for (const TensorInfo& info : infos) {
    nb::list dims;
    for (const Dim& dim : info.shape.value_or(Dims())) dims.append(to_python(dim));
    list.append(nb::make_tuple(to_python(info.name), to_string(info.dtype),
                               info.shape ? nb::object(nb::tuple(dims)) : nb::none()));
  }
  return list;
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::Bool       ? Code::Bool
                    : dtype == DType::BFloat16 ? Code::Bfloat
                    : is_float(dtype)          ? Code::Float
                    : is_signed(dtype)         ? Code::Int
                                               : Code::UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

nb::object to_array(Tensor tensor) {
  const DType dtype = tensor.dtype() == DType::BFloat16 ? DType::UInt16 : tensor.dtype();
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new std::shared_ptr<void>(tensor.owner()), [](void* held) noexcept {
    delete static_cast<std::shared_ptr<void>*>(held);
  });
  nb::object array = nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner,
                                            nullptr, to_dlpack(dtype))
                         .cast();
  // It arrives as `longlong`, which some libraries do not take for NumPy's int64.
  return is_integer(dtype) && size_of(dtype) == 8 ? array.attr("view")(to_string(dtype)) : array;
}

nb::list to_python(const std::vector<Partition>& partitions) {
  nb::list list;
  for (const Partition& part : partitions) {
    list.append(nb::make_tuple(part.backend, part.ops, to_python(part.reason)));
  }
  return list;
}

Tensor to_tensor(const Array& array, std::string_view dtype, std::shared_ptr<void> owner) {
  return Tensor::view(const_cast<void*>(array.data()), dtype_from_name(dtype),
                      Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), {},
                      std::move(owner));
}

NamedTensors to_tensors(const Feed& feed) {
  NamedTensors tensors;
  for (const auto& [name, array, dtype] : feed) tensors[name] = to_tensor(array, dtype);
  return tensors;
}

std::map<std::string, ShapeRange> to_ranges(const Ranges& ranges) {
  std::map<std::string, ShapeRange> result;
  for (const auto& [name, range] : ranges) result[name] = std::make_from_tuple<ShapeRange>(range);
  return result;
}

Limits changed(Limits limits, const NamedLimits& changes) {
  for (const auto& [name, value] : changes) set_limit(limits, name, value);
  return limits;
}

}  // namespace ferrule::python
