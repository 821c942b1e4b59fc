#include "backends/cuda/kernels/support/walk.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/check.h"

namespace ferrule::cuda::kernels {

// Granlund and Montgomery's method: with 2^shift >= value, the quotient of n is
// (n * magic / 2^64 + n) / 2^shift.
Divisor Divisor::of(int64_t value) {
  const auto divisor = static_cast<uint64_t>(std::max<int64_t>(value, 1));
  const int shift = std::bit_width(divisor - 1);
  const __uint128_t excess = (__uint128_t{1} << shift) - divisor;
  return {static_cast<int64_t>(divisor), static_cast<uint64_t>((excess << 64) / divisor) + 1,
          shift};
}

Axes Axes::of(const Array& array) {
  Axes axes{array.rank};
  std::iota(axes.at, axes.at + axes.count, 0);
  // The stride of an axis with one element says nothing, so such axes go outside.
  std::ranges::stable_sort(axes.at, axes.at + axes.count, std::greater(), [&](int axis) {
    return array.shape[axis] == 1 ? INT64_MAX : std::abs(array.strides[axis]);
  });
  return axes;
}

Axes Axes::without(int axis) const {
  Axes rest;
  rest.count = static_cast<int>(std::remove_copy(at, at + count, rest.at, axis) - rest.at);
  return rest;
}

int64_t Axes::size_in(const Array& array) const {
  int64_t size = 1;
  for (int i = 0; i < count; ++i) size *= array.shape[at[i]];
  return size;
}

Walk Walk::of(const Array& array, const Axes& axes) {
  Walk walk{0};
  for (int i = axes.count; i-- > 0;) {
    const int64_t size = array.shape[axes.at[i]];
    const int64_t stride = array.strides[axes.at[i]];
    const int last = walk.rank - 1;
    if (size == 1) continue;
    if (last >= 0 && stride == walk.strides[last] * walk.sizes[last].value) {
      walk.sizes[last] = Divisor::of(walk.sizes[last].value * size);
    } else {
      walk.sizes[walk.rank] = Divisor::of(size);
      walk.strides[walk.rank++] = stride;
    }
  }
  walk.rank = std::max(walk.rank, 1);
  return walk;
}

Coordinate Coordinate::of(const Array& array, const Axes& axes, int axis) {
  int64_t inner = 1;
  for (int i = axes.count - 1; axes.at[i] != axis; --i) inner *= array.shape[axes.at[i]];
  return {Divisor::of(inner), Divisor::of(array.shape[axis])};
}

bool has_vectors(const Array& array, const Axes& axes, int lanes) {
  const auto bytes = std::min<uint64_t>(16, lanes * size_of(array.dtype));
  const auto is_aligned = [&](int64_t stride) {
    return stride * size_of(array.dtype) % bytes == 0;
  };
  const Walk walk = Walk::of(array, axes);
  bool fits = array.address % bytes == 0 && walk.strides[0] == 1 &&
              walk.sizes[0].value % lanes == 0 &&
              std::all_of(walk.strides + 1, walk.strides + walk.rank, is_aligned);
  for (int axis = 0; axis < array.rank; ++axis) {
    const bool is_walked = axes.without(axis).count < axes.count;
    fits = fits && (is_walked || array.shape[axis] == 1 || is_aligned(array.strides[axis]));
  }
  return fits;
}

bool has_repeats(const Array& array, const Axes& axes, int lanes) {
  const Walk walk = Walk::of(array, axes);
  return walk.strides[0] == 0 && walk.sizes[0].value % lanes == 0;
}

bool reads_in_lanes(const Array& array, const Axes& axes, int lanes) {
  return !array || has_vectors(array, axes, lanes) || has_repeats(array, axes, lanes);
}

Array broadcast_like(const Array& array, const Array& like) {
  Array result = array;
  result.rank = like.rank;
  for (int axis = 0; axis < like.rank; ++axis) {
    const int own = axis - (like.rank - array.rank);
    result.shape[axis] = like.shape[axis];
    result.strides[axis] = own >= 0 && array.shape[own] != 1 ? array.strides[own] : 0;
  }
  return result;
}

Array list_along(const Array& list, int axis, const Array& like) {
  Array result = broadcast_like(list, like);
  std::ranges::fill(result.strides, 0);
  if (list.size() != 1) result.strides[axis] = list.strides[Axes::of(list).innermost()];
  return result;
}

int power_of_two(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, most)));
}

void require_arguments(bool condition, const char* complaint) {
  if (!condition) fail<Error>("a CUDA kernel cannot start: {}", complaint);
}

}  // namespace ferrule::cuda::kernels
