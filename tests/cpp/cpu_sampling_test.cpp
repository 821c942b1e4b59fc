// The steps that read where data tells them to, against the reference.
#include "harness.h"
#include "ops/deform_conv.h"
#include "ops/gather.h"
#include "ops/grid_sample.h"
#include "ops/roi_align.h"
#include "ops/unary.h"

namespace ferrule::test {
namespace {

Value* random_indices(Net& net, const Shape& shape, int64_t low, int64_t high) {
  Ints values(element_count(shape));
  for (int64_t& value : values) value = net.between(low, high);
  return net.input(Tensor::of(shape, values).cast(net.one_of({DType::Int32, DType::Int64})));
}

Shape random_images(Net& net) {
  return {net.between(1, 3), net.channels(), net.between(1, 12), net.between(1, 12)};
}

void add_grid_sample(Net& net) {
  const Shape x = random_images(net);
  const GridSample op{static_cast<GridSample::Mode>(net.between(0, 2)),
                      static_cast<GridSample::Padding>(net.between(0, 2)), net.chance(0.5)};
  // The smaller scale keeps long runs of points inside the image.
  Value* grid =
      net.input({x[0], net.between(2, 9), net.between(2, 19), 2}, net.one_of({0.2F, 1.0F}));
  if (net.chance(0.2)) grid = net.add(Cast{DType::Float64}, {grid});
  net.output(net.epilogue(net.add(op, {net.input(x), grid}), 1));
}

void add_roi_align(Net& net) {
  const Shape x = random_images(net);
  const int64_t count = net.between(4, 12);
  const RoiAlign op{.coordinates = static_cast<RoiAlign::Coordinates>(net.between(0, 1)),
                    .output_height = net.between(1, 7),
                    .output_width = net.between(1, 7),
                    .sampling_ratio = net.between(0, 3),
                    .spatial_scale = 0.5F};
  Value* images = random_indices(net, {count}, 0, x[0] - 1);
  net.output(net.add(op, {net.input(x), net.input({count, 4}, 12), images}));
}

void add_deform_conv(Net& net) {
  const int64_t groups = net.between(1, 2);
  const int64_t offset_groups = net.between(1, 2);
  const Shape x{net.between(1, 2), 2 * net.channels(), net.between(3, 12), net.between(3, 12)};
  const Shape filters{groups * net.channels(), x[1] / groups, net.between(1, 3), net.between(1, 3)};
  const Conv conv{{.strides = {net.between(1, 2), 1}, .pads = {1, 0, 2, 1}}, groups};
  const WindowAxes axes = conv.axes(x, filters);
  const auto by_tap = [&](int64_t count) {
    const int64_t channels = count * offset_groups * filters[2] * filters[3];
    return net.input({x[0], channels, axes[0].output, axes[1].output}, 1);
  };
  const Values inputs{net.input(x), net.weights(filters, 0.05F), by_tap(2),
                      net.chance(0.5) ? net.weights({filters[0]}) : nullptr,
                      net.chance(0.5) ? by_tap(1) : nullptr};
  net.output(net.epilogue(net.add(DeformConv{conv, offset_groups}, inputs), 1));
}

void add_gather(Net& net) {
  const Shape x = random_images(net);
  const int64_t axis = net.between(0, 3);
  const Shape picks(net.between(0, 2), net.between(1, 9));
  Value* indices = random_indices(net, picks, -x[axis], x[axis] - 1);
  net.output(net.add(Gather{axis}, {net.input(x), indices}));
}

TEST(CpuSampling, GridSample) {
  expect_tuned(check_against_reference(60, add_grid_sample), {"grid_sample"});
}

TEST(CpuSampling, RoiAlign) {
  expect_tuned(check_against_reference(60, add_roi_align), {"roi_align"});
}

TEST(CpuSampling, DeformConv) {
  expect_tuned(check_against_reference(40, add_deform_conv), {"deform_conv"});
}

TEST(CpuSampling, Gather) { expect_tuned(check_against_reference(60, add_gather), {"gather"}); }

}  // namespace
}  // namespace ferrule::test
