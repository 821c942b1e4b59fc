// The lines of an array along one axis, and the threads that share one.
#pragma once

#include "backends/cuda/kernels/support/lanes.cuh"

namespace ferrule::cuda::kernels {

struct Line {
  FERRULE_DEVICE bool exists() const { return storage.data != nullptr; }
  FERRULE_DEVICE int64_t offset(int64_t position) const { return origin + position * pitch; }

  // An absent line reads as zeros.
  template <int L>
  FERRULE_DEVICE Words<L> fetch(int64_t position) const {
    return exists() ? kernels::fetch<L>(storage, offset(position)) : Words<L>::all(0);
  }

  template <int L>
  FERRULE_DEVICE Lanes<L> load(int64_t position) const {
    return kernels::load<L>(storage, offset(position));
  }

  template <int L>
  FERRULE_DEVICE void store(int64_t position, const Lanes<L>& v) const {
    kernels::store(storage, offset(position), v);
  }

  const Storage& storage;
  int64_t origin, pitch;
};

struct Lines {
  // The other axes number the lines.
  static Lines of(const Array& array, const Axes& others, int axis) {
    return {Storage::of(array), Walk::of(array, others), array.strides[axis]};
  }

  FERRULE_DEVICE Line at(int64_t line) const { return {storage, offset_at(walk, line), pitch}; }

  Storage storage;
  Walk walk;
  int64_t pitch = 0;
};

// Part of a warp, or a whole block.
struct Team {
  static constexpr int kMostThreads = 512;

  // With a thread for each item, as far as a block allows.
  static Team of(int64_t items) {
    if (items <= kWarp) return {power_of_two(items, kWarp)};
    return {items < kMostThreads ? int(items + kWarp - 1) / kWarp * kWarp : kMostThreads};
  }

  Grid grid(int64_t lines) const {
    return size <= kWarp ? Grid::over(lines * size) : Grid{lines, size, 2 * kWarp * sizeof(float)};
  }

  // The calling thread's line, which can lie past the last, and its place in the team.
  FERRULE_DEVICE int64_t line(int64_t thread) const {
    return size <= kWarp ? thread >> (__ffs(size) - 1) : blockIdx.x;
  }
  FERRULE_DEVICE int member() const {
    return static_cast<int>(size <= kWarp ? threadIdx.x & (size - 1) : threadIdx.x);
  }

  // Gives each member the same combination of all their values. Every thread of the block calls it,
  // at most twice, with the turns 0 and 1.
  template <class Combine>
  FERRULE_DEVICE float combine(float value, int turn, Combine with) const {
    FERRULE_UNROLL
    for (int gap = kWarp / 2; gap > 0; gap /= 2) {
      const float other = __shfl_xor_sync(kWholeWarp, value, gap);
      if (gap < size) value = with(value, other);
    }
    if (size <= kWarp) return value;
    float* warps = shared<float>() + turn * kWarp;
    if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = warps[0];
#pragma unroll 1
    for (int i = 1; i < size / kWarp; ++i) value = with(value, warps[i]);
    return value;
  }

  FERRULE_DEVICE float sum(float value, int turn) const {
    return combine(value, turn, [](float a, float b) { return a + b; });
  }

  int size = 1;
};

}  // namespace ferrule::cuda::kernels
