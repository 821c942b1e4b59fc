// Channels-last images, as convolutions and pools read them.
#pragma once

#include "backends/cpu/planner.h"
#include "ops/window.h"

namespace ferrule::cpu {

// An Image during a run, or a ring that holds its latest `period` rows.
template <class T>
struct PixelsOf {
  T* data;
  int64_t image_stride, row_stride, pitch;
  int64_t period = INT64_MAX;

  T* row(int64_t image, int64_t y) const {
    return data + image * image_stride + (y < period ? y : y % period) * row_stride;
  }
};
using Pixels = PixelsOf<float>;

// [N, C, H, W] or, as one row, [N, C, W]. Each pixel's channels are dense; the rest is strides.
struct Image {
  Address start;
  int64_t count, channels;
  int64_t image_stride, row_stride, pitch;

  // Copies the value first unless it lies channels-last.
  static Image of(Planner& planner, const Value* value);
  // One that lies so.
  static Image of(Planner& planner, const View& view);

  template <class T = float>
  PixelsOf<T> in(const Frame& frame) const {
    return {frame.at<T>(start), image_stride, row_stride, pitch};
  }
};

// The window over an Image.
struct Window2d {
  explicit Window2d(const WindowAxes& axes)
      : down(axes.size() == 2 ? axes[0] : WindowAxis{}), across(axes.back()) {}

  int64_t taps() const { return down.kernel * across.kernel; }
  // Whether each output pixel comes from the input pixel in its place.
  bool is_pointwise() const {
    const auto keeps = [](const WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
    };
    return keeps(down) && keeps(across);
  }

  WindowAxis down, across;
};

// Whether a node maps float32 images, of one or two spatial axes, to one result.
bool is_float_image(const Node& node);

}  // namespace ferrule::cpu
