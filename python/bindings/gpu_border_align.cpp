// BorderAlign and its gradient on GPU tensors, by way of a plug-in's kernels.
#include "backends/cuda/kernels/eager_border_align.h"
#include "bindings.h"
#include "core/check.h"
#include "ops/border_align.h"
#include "runtime/plugin.h"

namespace ferrule::python {
namespace {

// The address, the element type, the shape and the strides.
using Described = std::tuple<uint64_t, std::string, Shape, Ints>;

cuda::Array array_of(const Described& tensor) {
  const auto& [address, dtype, shape, strides] = tensor;
  if (shape.size() > cuda::kMaxRank || strides.size() != shape.size()) {
    fail<InputError>("BorderAlign takes no tensor of the shape {}", to_string(shape));
  }
  cuda::Array array{address, dtype_from_name(dtype), static_cast<int>(shape.size())};
  std::ranges::copy(shape, array.shape);
  std::ranges::copy(strides, array.strides);
  return array;
}

Shape shape_of(const cuda::Array& array) { return {array.shape, array.shape + array.rank}; }

// A kernel believes its arrays, so they are checked against each other here.
void check(const cuda::AlignBorders& align, int64_t pool_size, bool is_backward) {
  const DType dtype = align.y.dtype;
  const Operand features{{dtype, to_dims(shape_of(align.x))}};
  const Operand boxes{{align.boxes.dtype, to_dims(shape_of(align.boxes))}};
  const Shape shape = BorderAlign{pool_size}.infer({{&features, &boxes}, 1}).shape();
  if (shape_of(align.y) != shape || shape_of(align.steps) != shape) {
    fail<InputError>("BorderAlign's results must have the shape {}", to_string(shape));
  }
  const DType sums = is_backward && dtype != DType::Float64 ? DType::Float32 : dtype;
  if (align.x.dtype != sums || align.steps.dtype != DType::Int32) {
    fail<InputError>("BorderAlign's features must be {}, and its steps int32", sums);
  }
}

class GpuBorderAlign {
 public:
  explicit GpuBorderAlign(const std::string& plugin)
      : entry_(reinterpret_cast<Entry>(plugin_symbol(plugin, "ferrule_border_align"))) {}

  // Takes the features, the boxes, the results and the steps. False if no kernel can run here.
  bool start(const std::vector<Described>& tensors, int64_t pool_size, bool is_backward, int device,
             uintptr_t stream) const {
    const cuda::AlignBorders align{array_of(tensors.at(0)), array_of(tensors.at(1)),
                                   array_of(tensors.at(2)), array_of(tensors.at(3)),
                                   static_cast<int>(pool_size)};
    check(align, pool_size, is_backward);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give a stream as a number.
    void* handle = reinterpret_cast<void*>(stream);
    return entry_ != nullptr && entry_({align, is_backward, device, handle});
  }

 private:
  using Entry = decltype(&ferrule_border_align);

  Entry entry_;
};

void bind_gpu_border_align(nb::module_& module) {
  nb::class_<GpuBorderAlign>(module, "GpuBorderAlign")
      .def(nb::init<const std::string&>())
      .def("start", &GpuBorderAlign::start, nb::call_guard<nb::gil_scoped_release>());
}

const Bindings kBindings(bind_gpu_border_align);

}  // namespace
}  // namespace ferrule::python
