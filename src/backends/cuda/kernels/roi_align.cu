// RoiAlign. Positions are in double, as the reference's are, so that both take the same samples.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/bilinear.cuh"
#include "backends/cuda/kernels/support/image.cuh"
#include "backends/cuda/kernels/support/number.cuh"

namespace ferrule::cuda::kernels {
namespace {

struct RegionsJob {
  Places places;
  // A region's coordinates are the channels of `regions`.
  Image x, regions, y;
  Storage images;
  int64_t images_stride, batch;
  bool maximum, half_pixel;
  int sampling_ratio;
  double spatial_scale;
  uint64_t fault;
};

// Along one axis a bin has `total` samples, of which `count` from `first` on may touch the image.
struct Samples {
  double total;
  int64_t count;
  double first, step;
};

__device__ __noinline__ Samples samples_of(const RegionsJob& job, int64_t region, int axis,
                                           int64_t bin) {
  constexpr double kFew = 256;
  const auto edge = [&](int i) -> double {
    return load_one(job.regions.storage, job.regions.plane(region, i));
  };
  const double low = edge(2 - axis);
  const double length = (edge(4 - axis) - low) * job.spatial_scale;
  const double width =
      (job.half_pixel ? length : greater(length, 1.0)) / static_cast<double>(job.y.sizes[axis]);
  const double total =
      job.sampling_ratio > 0 ? job.sampling_ratio : ceilf(static_cast<float>(width));
  if (!(total >= 1 && total < HUGE_VAL && fabs(width) < HUGE_VAL)) return {0, 0, 0, 0};
  const double step = width / total;
  const double first = low * job.spatial_scale - (job.half_pixel ? 0.5 : 0) +
                       static_cast<double>(bin) * width + step / 2;
  if (total <= kFew) return {total, static_cast<int64_t>(total), first, step};
  const double skipped = clamped(floor((-1 - first) / step), 0.0, total);
  const double count =
      lesser(total - skipped, static_cast<double>(job.x.sizes[axis] + 1) / step + 3);
  return {total, static_cast<int64_t>(count), first + skipped * step, step};
}

template <int L>
__global__ void __launch_bounds__(kThreads, kFewBlocks)
    align_regions(const __grid_constant__ RegionsJob job) {
  const int64_t thread = begin();
  if (thread >= job.places.count) return;
  const Place place = job.places.at(thread);
  const int64_t image = load_index(job.images, place.image * job.images_stride);
  if (image < 0 || image >= job.batch) {
    report(job.fault, Fault::NoSuchImage);
    return store(job.y.storage, job.y.offset(place), Lanes<L>::all(0));
  }
  const Samples down = samples_of(job, place.image, 1, place.at[1]);
  const Samples across = samples_of(job, place.image, 2, place.at[2]);
  const int64_t plane = job.x.plane(image, place.channel);
  Lanes<L> result = Lanes<L>::all(job.maximum ? -HUGE_VALF : 0);
  int64_t taken = 0;
#pragma unroll 1
  for (int64_t i = 0; i < down.count; ++i) {
    const auto rows =
        Neighbours::at(down.first + static_cast<double>(i) * down.step, job.x.sizes[1]);
#pragma unroll 1
    for (int64_t j = 0; rows.inside && j < across.count; ++j) {
      const auto columns =
          Neighbours::at(across.first + static_cast<double>(j) * across.step, job.x.sizes[2]);
      if (!columns.inside) continue;
      ++taken;
      Words<L> words[4];
      FERRULE_EACH(k, 4) {
        const int64_t pixel = job.x.pixel(0, rows.pixel(k / 2), columns.pixel(k % 2));
        words[k] = fetch<L>(job.x.storage, plane + pixel);
      }
      FERRULE_EACH(k, 4) {
        const auto weight = static_cast<float>(rows.weight(k / 2) * columns.weight(k % 2));
        const Lanes<L> v = decode(job.x.storage, words[k]);
        FERRULE_EACH(c, L) {
          result[c] =
              job.maximum ? greater(result[c], weight * v[c]) : fmaf(weight, v[c], result[c]);
        }
      }
    }
  }
  // A sample off the image counts as zero.
  const double total = down.total * across.total;
  if (!job.maximum) {
    const auto share = static_cast<float>(taken > 0 ? 1 / total : 0);
    FERRULE_EACH(c, L) result[c] *= share;
  } else if (taken == 0 || static_cast<double>(taken) < total) {
    FERRULE_EACH(c, L) result[c] = fmaxf(result[c], 0);
  }
  store(job.y.storage, job.y.offset(place), result);
}

}  // namespace

void enqueue(const AlignRegions& align, const Queue& queue) {
  const int lanes = have_channel_vectors({align.x, align.y}) ? kLanes : 1;
  const RegionsJob job{Places::of(align.y, lanes), Image::of(align.x),
                       Image::of(align.regions),   Image::of(align.y),
                       Storage::of(align.images),  align.images.strides[0],
                       align.x.shape[0],           align.maximum,
                       align.half_pixel,           align.sampling_ratio,
                       align.spatial_scale,        queue.fault};
  start(lanes > 1 ? align_regions<kLanes> : align_regions<1>, Grid::over(job.places.count), job,
        queue);
}

}  // namespace ferrule::cuda::kernels
