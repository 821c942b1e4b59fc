#include "ops/grid_sample.h"

#include <algorithm>

#include "core/check.h"
#include "ir/registry.h"

namespace ferrule {
namespace {

// After how many pixels a reflected axis repeats. It is even, so a tie rounds alike in every copy.
int64_t period_of(const GridSample& op, int64_t size) {
  return 2 * (op.align_corners ? std::max<int64_t>(size - 1, 1) : size);
}

// A position near the image that reads the same pixels, so that it fits an integer.
double brought_near(const GridSample& op, double position, int64_t size) {
  const auto end = static_cast<double>(size);
  if (position >= 0 && position < end) return position;
  if (op.padding != GridSample::Reflection) return std::clamp(position, -3.0, end + 2);
  return std::fmod(position, static_cast<double>(period_of(op, size)));
}

// The pixel that stands at `index` of the padded axis, or -1 for a zero.
int64_t padded(const GridSample& op, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  if (op.padding == GridSample::Zeros) return -1;
  if (op.padding == GridSample::Border || size == 1) return index < 0 ? 0 : size - 1;
  const int64_t period = period_of(op, size);
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - phase - (op.align_corners ? 0 : 1);
}

// Keys' cubic convolution kernel, for distances up to 2.
double cubic_weight(double distance) {
  constexpr double kA = -0.75;
  if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return kA * (((distance - 5) * distance + 8) * distance - 4);
}

const OpRegistration kOps{GridSample{}};

}  // namespace

void GridSample::attributes(AttributeBinder& bind) {
  bind.choice("mode", mode, {"linear", "nearest", "cubic"});
  bind.choice("padding_mode", padding, {"zeros", "border", "reflection"});
  bind.optional("align_corners", align_corners);
}

TensorType GridSample::infer(const Operands& in) const {
  in.require_float(0);
  in.require_float(1);
  in.require_rank_at_least(0, 3);
  in.require_rank(1, in.rank(0));
  const Dims& x = in.dims(0);
  const Dims& grid = in.dims(1);
  unify(grid.back(), std::ssize(x) - 2, "the grid's last dimension and the spatial axes");
  for (size_t i = 2; i < x.size(); ++i) require(x[i] != 0, "the image has no pixels");
  Dims dims{unify(x[0], grid[0], "the batches of the image and the grid"), x[1]};
  dims.insert(dims.end(), grid.begin() + 1, grid.end() - 1);
  return {in.dtype(0), dims};
}

AxisTaps GridSample::taps(double coordinate, int64_t size) const {
  const double position = brought_near(*this, this->position(coordinate, size), size);
  AxisTaps result;
  if (std::isnan(position)) return result;
  const double whole = mode == Nearest ? std::nearbyint(position) : std::floor(position);
  const auto add = [&](int64_t step, double weight) {
    const int64_t index = padded(*this, static_cast<int64_t>(whole) + step, size);
    if (index >= 0) result.add(index, weight);
  };
  const double fraction = position - whole;
  if (mode == Nearest) {
    add(0, 1);
  } else if (mode == Linear) {
    add(0, 1 - fraction);
    add(1, fraction);
  } else {
    for (const int step : {-1, 0, 1, 2}) add(step, cubic_weight(std::fabs(fraction - step)));
  }
  return result;
}

void GridSample::evaluate(const Inputs& in, Tensor& y) const {
  const Shape& shape = in[0].shape();
  const Doubles x = in.doubles(0);
  const Doubles grid = in.doubles(1);
  const int64_t x_plane = product(shape, 2, shape.size());
  const int64_t y_plane = product(y.shape(), 2, y.rank());
  std::vector<AxisTaps> axes(shape.size() - 2);
  Doubles values(y.size());
  for (int64_t point = 0; point < shape[0] * y_plane; ++point) {
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i] = taps(grid[(point + 1) * axes.size() - 1 - i], shape[i + 2]);
    }
    const std::vector<Tap> pixels = plane_taps(axes, shape);
    for (int64_t c = 0; c < shape[1]; ++c) {
      const int64_t plane = point / y_plane * shape[1] + c;
      values[plane * y_plane + point % y_plane] = blend(x.data() + plane * x_plane, pixels);
    }
  }
  write_to(y, values);
}

}  // namespace ferrule
