// Arrays of [N, C, one to three axes], and a thread's place in one.
#pragma once

#include <initializer_list>

#include "backends/cuda/kernels/arguments.h"
#include "backends/cuda/kernels/support/lanes.cuh"

namespace ferrule::cuda::kernels {

// Kernels see three spatial axes. Those that an array lacks come first, with the size 1.
inline constexpr int kSpatial = 3;

struct Place {
  int64_t image, channel;
  int64_t at[kSpatial];
};

struct Image {
  static Image of(const Array& array) {
    if (!array) return {};
    require_arguments(array.rank >= 2 && array.rank <= 2 + kSpatial, "an image has 2 to 5 axes");
    Image image{Storage::of(array), array.strides[0], array.strides[1]};
    for (int axis = 2; axis < array.rank; ++axis) {
      image.sizes[axis + kSpatial - array.rank] = array.shape[axis];
      image.strides[axis + kSpatial - array.rank] = array.strides[axis];
    }
    return image;
  }

  FERRULE_DEVICE int64_t plane(int64_t image, int64_t channel) const {
    return image * image_stride + channel * channel_stride;
  }
  FERRULE_DEVICE int64_t pixel(int64_t z, int64_t y, int64_t x) const {
    return z * strides[0] + y * strides[1] + x * strides[2];
  }
  FERRULE_DEVICE int64_t offset(const Place& place) const {
    return plane(place.image, place.channel) + pixel(place.at[0], place.at[1], place.at[2]);
  }

  Storage storage;
  int64_t image_stride = 0;
  int64_t channel_stride = 0;
  int64_t sizes[kSpatial] = {1, 1, 1};
  int64_t strides[kSpatial] = {};
};

// Deals an output's elements out to threads, `lanes` channels to each, in the order of its memory.
struct Places {
  static Places of(const Array& y, int lanes) {
    const Image image = Image::of(y);
    return {
        y.size() / lanes,
        lanes,
        Axes::of(y).innermost() == 1,
        Divisor::of(y.shape[1] / lanes),
        {Divisor::of(image.sizes[0]), Divisor::of(image.sizes[1]), Divisor::of(image.sizes[2])}};
  }

  FERRULE_DEVICE Place at(int64_t thread) const {
    Place place{};
    if (channels_last) place.channel = peel(thread, channels) * lanes;
    place.at[2] = peel(thread, sizes[2]);
    place.at[1] = peel(thread, sizes[1]);
    if (sizes[0].value > 1) place.at[0] = peel(thread, sizes[0]);
    if (!channels_last) place.channel = peel(thread, channels) * lanes;
    place.image = thread;
    return place;
  }

  int64_t count;
  int lanes;
  bool channels_last;
  Divisor channels, sizes[kSpatial];
};

// Whether each array that is present has vectors along its channels.
inline bool have_channel_vectors(std::initializer_list<Array> arrays, int lanes = kLanes) {
  for (const Array& array : arrays) {
    if (array && !has_vectors(array, {1, {1}}, lanes)) return false;
  }
  return true;
}

// For two spatial axes: whether 32 bits hold, with room to spare, every position that the windows
// of y reach, and every distance in bytes within a plane of these arrays.
inline bool has_small_planes(std::initializer_list<Array> arrays, const Slide* window,
                             const Array& y) {
  constexpr int64_t kFar = 1 << 27;
  for (const int axis : {2, 3}) {
    const Slide& slide = window[axis - 2];
    const int64_t reach = y.shape[axis] * slide.stride + int64_t{slide.kernel} * slide.dilation;
    if (reach + std::abs(int64_t{slide.pad_begin}) >= kFar) return false;
    for (const Array& array : arrays) {
      if (array.shape[axis] * std::max<int64_t>(std::abs(array.strides[axis]), 1) >= kFar)
        return false;
    }
  }
  return y.shape[1] < kFar;
}

// An operator's windows, on the kernels' three axes.
struct Slides {
  static Slides of(const Slide* window, int rank) {
    Slides slides;
    for (int axis = 2; axis < rank; ++axis) slides.along[axis + kSpatial - rank] = window[axis - 2];
    return slides;
  }

  Slide along[kSpatial];
};

}  // namespace ferrule::cuda::kernels
