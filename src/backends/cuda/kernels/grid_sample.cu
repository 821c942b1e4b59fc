// GridSample. Positions are in double, as the reference's are, so that both read the same pixels.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/image.cuh"

namespace ferrule::cuda::kernels {
namespace {

struct GridJob {
  Places places;
  // The grid's coordinates are its channels.
  Image x, grid, y;
  int first_axis;
  SampleGrid::Mode mode;
  SampleGrid::Padding padding;
  bool align_corners;
};

// Along one axis: `count` pixels from `first` on, some of which may lie in the padding.
struct Reach {
  int64_t first;
  int count;
  float fraction;
};

FERRULE_DEVICE int64_t period_of(const GridJob& job, int64_t size) {
  return 2 * (job.align_corners ? greater<int64_t>(size - 1, 1) : size);
}

__device__ __noinline__ Reach reach_of(const GridJob& job, double coordinate, int64_t size) {
  const auto length = static_cast<double>(size);
  double position =
      (job.align_corners ? (coordinate + 1) * (length - 1) : (coordinate + 1) * length - 1) / 2;
  if (!(position >= 0 && position < length)) {
    position = job.padding == SampleGrid::Reflection
                   ? fmod(position, static_cast<double>(period_of(job, size)))
                   : clamped(position, -3.0, length + 2);
  }
  if (is_nan(position)) return {0, 0, 0};
  if (job.mode == SampleGrid::Nearest) return {static_cast<int64_t>(rint(position)), 1, 0};
  const double whole = floor(position);
  const int before = job.mode == SampleGrid::Cubic ? 1 : 0;
  return {static_cast<int64_t>(whole) - before, 2 + 2 * before,
          static_cast<float>(position - whole)};
}

// The pixel that stands at `index` of the padded axis, or -1 for a zero. The index is less than two
// periods away.
FERRULE_DEVICE int64_t padded(const GridJob& job, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  if (job.padding == SampleGrid::Zeros) return -1;
  if (job.padding == SampleGrid::Border || size == 1) return index < 0 ? 0 : size - 1;
  const int64_t period = period_of(job, size);
  if (index < 0) index += 2 * period;
  FERRULE_EACH(i, 2) index -= index >= period ? period : 0;
  return index < size ? index : period - index - (job.align_corners ? 0 : 1);
}

FERRULE_DEVICE float weight_of(const Reach& reach, int tap) {
  if (reach.count < 4) return tap == 0 ? 1 - reach.fraction : reach.fraction;
  // Keys' kernel, with a = -0.75.
  const float d = fabsf(reach.fraction - static_cast<float>(tap - 1));
  return d <= 1 ? (1.25F * d - 2.25F) * d * d + 1 : -0.75F * (d - 1) * (d - 2) * (d - 2);
}

template <int L>
__global__ void __launch_bounds__(kThreads, kFewBlocks)
    sample_grid(const __grid_constant__ GridJob job) {
  const int64_t thread = begin();
  if (thread >= job.places.count) return;
  const Place place = job.places.at(thread);
  Reach reach[kSpatial];
  FERRULE_EACH(axis, kSpatial) {
    Place entry = place;
    entry.channel = kSpatial - 1 - axis;
    reach[axis] = {0, 1, 0};
    if (axis < job.first_axis) continue;
    reach[axis] =
        reach_of(job, load_one(job.grid.storage, job.grid.offset(entry)), job.x.sizes[axis]);
  }
  const int64_t plane = job.x.plane(place.image, place.channel);
  Lanes<L> sum = Lanes<L>::all(0);
#pragma unroll 1
  for (int i = 0; i < reach[0].count; ++i) {
    const int64_t z = padded(job, reach[0].first + i, job.x.sizes[0]);
#pragma unroll 1
    for (int j = 0; z >= 0 && j < reach[1].count; ++j) {
      const int64_t y = padded(job, reach[1].first + j, job.x.sizes[1]);
      const float outer = weight_of(reach[0], i) * weight_of(reach[1], j);
#pragma unroll 1
      for (int k = 0; y >= 0 && k < reach[2].count; ++k) {
        const int64_t x = padded(job, reach[2].first + k, job.x.sizes[2]);
        if (x < 0) continue;
        const float weight = outer * weight_of(reach[2], k);
        const Lanes<L> v = load<L>(job.x.storage, plane + job.x.pixel(z, y, x));
        FERRULE_EACH(c, L) sum[c] = fmaf(weight, v[c], sum[c]);
      }
    }
  }
  store(job.y.storage, job.y.offset(place), sum);
}

}  // namespace

void enqueue(const SampleGrid& sample, const Queue& queue) {
  Array grid = sample.grid;
  for (int64_t* list : {grid.shape, grid.strides}) {
    std::rotate(list + 1, list + grid.rank - 1, list + grid.rank);
  }
  const int lanes = have_channel_vectors({sample.x, sample.y}) ? kLanes : 1;
  const GridJob job{
      Places::of(sample.y, lanes), Image::of(sample.x), Image::of(grid), Image::of(sample.y),
      2 + kSpatial - grid.rank,    sample.mode,         sample.padding,  sample.align_corners};
  start(lanes > 1 ? sample_grid<kLanes> : sample_grid<1>, Grid::over(job.places.count), job, queue);
}

}  // namespace ferrule::cuda::kernels
