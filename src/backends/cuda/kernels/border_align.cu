// BorderAlign and its gradient. T is double for float64, and otherwise float; positions are always
// in double. Neighbouring threads take the four borders of neighbouring boxes.
#include "backends/cuda/kernels/eager_border_align.h"
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/bilinear.cuh"
#include "backends/cuda/kernels/support/image.cuh"

namespace ferrule::cuda::kernels {
namespace {

// Going forward, a thread works out each position once for this many channels.
constexpr int kBorderChannels = 4;

struct BordersJob {
  int64_t count;
  // The boxes are [N, K] planes of 4 pixels. The results and steps are planes of [K, 4].
  Image x, boxes, y, steps;
  Divisor box_count, channel_groups;
  int64_t channels;
  int pool_size;
};

template <class T>
FERRULE_DEVICE T read_real(const Storage& storage, int64_t offset) {
  if constexpr (sizeof(T) == 8) {
    return reinterpret_cast<const double*>(storage.data)[offset];
  } else {
    return load_one(storage, offset);
  }
}

template <class T>
FERRULE_DEVICE void write_real(const Storage& storage, int64_t offset, T value) {
  if constexpr (sizeof(T) == 8) {
    reinterpret_cast<double*>(storage.data)[offset] = value;
  } else {
    store<1>(storage, offset, {value});
  }
}

// One sample's four pixels, as offsets within a plane.
template <class T>
struct Corners {
  bool inside;
  int64_t pixels[4];
  T weights[4];
};

template <class T>
struct Border {
  // The place is one in the results.
  FERRULE_DEVICE static Border of(const BordersJob& job, int64_t thread, int channels_at_once) {
    Place place{};
    const auto side = static_cast<int>(thread % 4);
    thread /= 4;
    place.at[2] = side;
    place.at[1] = peel(thread, job.box_count);
    place.channel = peel(thread, job.channel_groups) * channels_at_once;
    place.image = thread;
    const auto edge = [&](int i) -> double {
      const int64_t box = job.boxes.plane(place.image, place.at[1]);
      return read_real<T>(job.boxes.storage, box + job.boxes.pixel(0, 0, i));
    };
    return {place,          side % 2 == 0,
            edge(side),     edge(side ^ 2),
            edge(side ^ 1), job.x.plane(place.image, side * job.channels + place.channel)};
  }

  // Both ends are exact, so a box that ends on the edge of the map stays inside it.
  FERRULE_DEVICE Corners<T> sample(const BordersJob& job, int step) const {
    const double moved = step == 0               ? from
                         : step == job.pool_size ? to
                                                 : from + (to - from) * step / job.pool_size;
    const auto rows = Neighbours::at(is_level ? fixed : moved, job.x.sizes[1]);
    const auto columns = Neighbours::at(is_level ? moved : fixed, job.x.sizes[2]);
    Corners<T> corners;
    corners.inside = rows.inside && columns.inside;
    FERRULE_EACH(k, 4) {
      corners.pixels[k] = job.x.pixel(0, rows.pixel(k / 2), columns.pixel(k % 2));
      corners.weights[k] = static_cast<T>(rows.weight(k / 2) * columns.weight(k % 2));
    }
    return corners;
  }

  Place place;
  bool is_level;
  double from, to, fixed;
  int64_t plane;
};

template <class T>
__global__ void __launch_bounds__(kThreads, kFewBlocks)
    find_border_maxima(const __grid_constant__ BordersJob job) {
  const int64_t thread = begin();
  if (thread >= job.count) return;
  const Border<T> border = Border<T>::of(job, thread, kBorderChannels);
  const int64_t channels = job.channels - border.place.channel;
  T best[kBorderChannels] = {};
  int32_t found_at[kBorderChannels] = {};
#pragma unroll 1
  for (int step = 0; step <= job.pool_size; ++step) {
    const Corners<T> corners = border.sample(job, step);
    FERRULE_EACH(c, kBorderChannels) {
      T value = 0;
      if (corners.inside && c < channels) {
        const int64_t plane = border.plane + c * job.x.channel_stride;
        // Without fused multiplications, so that ties fall as they do on the processor.
        FERRULE_EACH(k, 4) {
          value += corners.weights[k] * read_real<T>(job.x.storage, plane + corners.pixels[k]);
        }
      }
      if (step == 0 || value > best[c]) {
        best[c] = value;
        found_at[c] = step;
      }
    }
  }
  auto* steps = reinterpret_cast<int32_t*>(job.steps.storage.data);
  Place place = border.place;
  FERRULE_EACH(c, kBorderChannels) {
    if (c >= channels) break;
    write_real(job.y.storage, job.y.offset(place), best[c]);
    if (steps != nullptr) steps[job.steps.offset(place)] = found_at[c];
    ++place.channel;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    spread_border_gradient(const __grid_constant__ BordersJob job) {
  const int64_t thread = begin();
  if (thread >= job.count) return;
  const Border<T> border = Border<T>::of(job, thread, 1);
  const auto* steps = reinterpret_cast<const int32_t*>(job.steps.storage.data);
  const Corners<T> corners = border.sample(job, steps[job.steps.offset(border.place)]);
  if (!corners.inside) return;
  const T gradient = read_real<T>(job.y.storage, job.y.offset(border.place));
  T* sums = reinterpret_cast<T*>(job.x.storage.data) + border.plane;
  FERRULE_EACH(k, 4) atomicAdd(sums + corners.pixels[k], corners.weights[k] * gradient);
}

using BordersKernel = void (*)(BordersJob);

BordersKernel kernel_for(DType dtype, bool is_backward) {
  if (dtype == DType::Float64) {
    return is_backward ? spread_border_gradient<double> : find_border_maxima<double>;
  }
  return is_backward ? spread_border_gradient<float> : find_border_maxima<float>;
}

void start_borders(const AlignBorders& align, bool is_backward, const Queue& queue) {
  const Array& y = align.y;
  const int64_t groups =
      is_backward ? y.shape[1] : (y.shape[1] + kBorderChannels - 1) / kBorderChannels;
  const BordersJob job{y.shape[0] * groups * y.shape[2] * 4,
                       Image::of(align.x),
                       Image::of(align.boxes),
                       Image::of(y),
                       Image::of(align.steps),
                       Divisor::of(y.shape[2]),
                       Divisor::of(groups),
                       y.shape[1],
                       align.pool_size};
  start(kernel_for(y.dtype, is_backward), Grid::over(job.count), job, queue);
}

}  // namespace

void enqueue(const AlignBorders& align, const Queue& queue) { start_borders(align, false, queue); }

}  // namespace ferrule::cuda::kernels

bool ferrule::cuda::EagerBorderAlign::start() const {
  cudaFuncAttributes attributes{};
  if (cudaSetDevice(device) != cudaSuccess ||
      cudaFuncGetAttributes(&attributes, kernels::kernel_for(align.y.dtype, is_backward)) !=
          cudaSuccess) {
    cudaGetLastError();
    return false;
  }
  kernels::start_borders(align, is_backward, {stream});
  return true;
}
