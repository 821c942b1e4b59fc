#include "backends/cuda/planner/steps/filter.h"

#include "core/arithmetic.h"
#include "core/text.h"

namespace ferrule::cuda {
namespace {

// Zeros that lie as `whole` says, with `from`'s elements of `source` from the position `start` on.
Tensor embedded(const Tensor& source, const Layout& from, const Layout& whole, const Ints& start) {
  Tensor result = Tensor::zeros(source.dtype(), {whole.size()});
  Layout part = whole;
  for (size_t i = 0; i < part.rank(); ++i) part = part.sliced(i, start[i], from.shape[i]);
  copy_strided(source.data(), from, result.data(), part, size_of(source.dtype()));
  return result;
}

// The filter over channels that are whole blocks.
Filter over_blocks(const Filter& filter, int64_t inputs) {
  const auto [height, width] = filter.block;
  const int64_t outputs = filter.layout.shape[0];
  const int64_t channels = inputs / (height * width);
  const Layout whole =
      Layout::row_major({outputs, channels, filter.taps(0) * height, filter.taps(1) * width});
  const Tensor grown =
      embedded(filter.source, filter.layout, whole, {0, 0, filter.shift[0], filter.shift[1]});
  const Layout split =
      whole.split_into({outputs, channels, filter.taps(0), height, filter.taps(1), width});
  return {gather_strided(grown, split.permuted(filter.block_order())),
          Layout::dense({outputs, inputs, filter.taps(0), filter.taps(1)}, channels_last(4))};
}

Tensor packed(const Filter& given, const Layout& whole, size_t output_axis) {
  const Filter filter =
      given.block[0] * given.block[1] > 1 ? over_blocks(given, whole.shape[1]) : given;
  Tensor result = embedded(filter.source, filter.layout, whole, Ints(4));
  const int64_t outputs = filter.layout.shape[output_axis];
  for (int64_t extra = outputs; extra < whole.shape[output_axis]; ++extra) {
    copy_strided(result.data(), whole.sliced(output_axis, outputs - 1, 1), result.data(),
                 whole.sliced(output_axis, extra, 1), size_of(result.dtype()));
  }
  return result;
}

View upload_as(Planner& planner, const Filter& filter, DType dtype, const Layout& whole,
               size_t output_axis) {
  const std::string format =
      text("{} at {} in blocks {} from {}, as {} {} at {} with outputs on {}", filter.layout.shape,
           filter.layout.strides, Ints(filter.block.begin(), filter.block.end()),
           Ints(filter.shift.begin(), filter.shift.end()), dtype, whole.shape, whole.strides,
           output_axis);
  const auto pack = [=] { return packed(filter, whole, output_axis).cast(dtype); };
  return planner.upload({filter.source, format, pack}, {dtype}, whole);
}

}  // namespace

int64_t Filter::taps(size_t axis) const {
  return ceil_div(shift[axis] + layout.shape[2 + axis], block[axis]);
}

Ints Filter::block_order() const {
  return block[1] % 4 == 0 ? Ints{0, 2, 4, 1, 3, 5} : Ints{0, 2, 4, 3, 5, 1};
}

View Filter::upload(Planner& planner, int64_t first, int64_t second, size_t output_axis) const {
  return upload_as(planner, *this, source.dtype(),
                   Layout::dense({first, second, taps(0), taps(1)}, channels_last(4)), output_axis);
}

View Filter::upload_matrix(Planner& planner, int64_t inputs, int64_t outputs) const {
  const View weights = layout.shape == Shape{outputs, inputs, 1, 1}
                           ? planner.upload(source).with(layout)
                           : upload(planner, outputs, inputs);
  const Ints& strides = weights.layout.strides;
  return weights.with({{1, inputs, outputs}, {inputs * outputs, strides[1], strides[0]}});
}

View Filter::upload_taps(Planner& planner, int64_t outputs) const {
  return upload_as(planner, *this, DType::Float32,
                   Layout::dense({outputs, 1, taps(0), taps(1)}, {1, 2, 3, 0}), 0);
}

}  // namespace ferrule::cuda
