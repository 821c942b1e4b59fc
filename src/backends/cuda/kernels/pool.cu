// Pooling over windows.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/image.cuh"
#include "backends/cuda/kernels/support/packed.cuh"

namespace ferrule::cuda::kernels {
namespace {

struct PoolJob {
  Places places;
  Image x, y;
  Slides slides;
  Pooling::Kind kind;
  bool adaptive, count_include_pad;
  int p;
  // A word of the greatest of no elements.
  uint32_t nothing;
};

// Along one axis, a window covers every `step`th position of [first, end).
struct Extent {
  int64_t first, end;
  int step;
  // What an average divides by.
  float divisor;
};

// How many taps lie before a point that is `distance` past the window's start.
FERRULE_DEVICE int64_t taps_before(const Slide& slide, int64_t distance) {
  if (slide.dilation > 1) distance = (distance + slide.dilation - 1) / slide.dilation;
  return clamped<int64_t>(distance, 0, slide.kernel);
}

FERRULE_DEVICE Extent extent_of(const PoolJob& job, int axis, int64_t o) {
  const int64_t size = job.x.sizes[axis];
  if (job.adaptive) {
    const Divisor& outputs = job.places.sizes[axis];
    const int64_t first = quotient(o * size, outputs);
    const int64_t end = quotient((o + 1) * size + outputs.value - 1, outputs);
    return {first, end, 1, static_cast<float>(end - first)};
  }
  const Slide& slide = job.slides.along[axis];
  const int64_t start = o * slide.stride - slide.pad_begin;
  const int64_t first = taps_before(slide, -start);
  const int64_t end = taps_before(slide, size - start);
  const int64_t counted =
      job.count_include_pad ? taps_before(slide, size + slide.pad_end - start) : end - first;
  return {start + first * slide.dilation, start + end * slide.dilation, slide.dilation,
          static_cast<float>(counted)};
}

// One copy of it serves all lanes.
__device__ __noinline__ float raised(float x, float power) { return powf(x, power); }

template <int L>
__global__ void __launch_bounds__(kThreads) pool_windows(const __grid_constant__ PoolJob job) {
  const int64_t thread = begin();
  if (thread >= job.places.count) return;
  const Place place = job.places.at(thread);
  const Extent deep = extent_of(job, 0, place.at[0]);
  const Extent down = extent_of(job, 1, place.at[1]);
  const Extent across = extent_of(job, 2, place.at[2]);
  const int64_t plane = job.x.plane(place.image, place.channel);
  const auto p = static_cast<float>(job.p);
  Lanes<L> result = Lanes<L>::all(job.kind == Pooling::Max ? -HUGE_VALF : 0);
#pragma unroll 1
  for (int64_t z = deep.first; z < deep.end; z += deep.step) {
#pragma unroll 1
    for (int64_t y = down.first; y < down.end; y += down.step) {
#pragma unroll 1
      for (int64_t x = across.first; x < across.end; x += across.step) {
        const Lanes<L> v = load<L>(job.x.storage, plane + job.x.pixel(z, y, x));
        if (job.kind == Pooling::Max) {
          FERRULE_EACH(i, L) result[i] = maximum(result[i], v[i]);
        } else if (job.kind == Pooling::Average) {
          FERRULE_EACH(i, L) result[i] += v[i];
        } else {
          FERRULE_EACH(i, L) result[i] += job.p == 2 ? v[i] * v[i] : raised(fabsf(v[i]), p);
        }
      }
    }
  }
  if (job.kind == Pooling::Average) {
    const float divisor = fmaxf(deep.divisor * down.divisor * across.divisor, 1);
    FERRULE_EACH(i, L) result[i] /= divisor;
  } else if (job.kind == Pooling::Lp) {
    FERRULE_EACH(i, L) result[i] = raised(result[i], 1 / p);
  } else if (deep.first >= deep.end || down.first >= down.end || across.first >= across.end) {
    return put(job.y.storage, job.y.offset(place), Words<L>::all(job.nothing));
  }
  store(job.y.storage, job.y.offset(place), result);
}

// The greatest over two axes, of 16 bytes to a thread, without unpacking them.
template <DType kType>
__global__ void __launch_bounds__(kThreads) pool_words(const __grid_constant__ PoolJob job) {
  constexpr int kAtOnce = 3;
  const int64_t thread = begin();
  if (thread >= job.places.count) return;
  const Place place = job.places.at(thread);
  const Extent down = extent_of(job, 1, place.at[1]);
  const Extent across = extent_of(job, 2, place.at[2]);
  const Storage x = known_as<kType>(job.x.storage);
  const uint32_t flip = kType == DType::UInt8 ? x.flip : 0;
  const int64_t plane = job.x.plane(place.image, place.channel);
  const bool is_empty = down.first >= down.end || across.first >= across.end;
  Words<4> best = Words<4>::all(kType == DType::UInt8 && !is_empty ? 0 : job.nothing ^ flip);
#pragma unroll 1
  for (int64_t y = down.first; y < down.end; y += down.step) {
#pragma unroll 1
    for (int64_t first = across.first; first < across.end;
         first += int64_t{kAtOnce} * across.step) {
      // Past the window's end its last tap is read again, which changes no maximum.
      Words<4> taps[kAtOnce];
      FERRULE_EACH(t, kAtOnce) {
        const int64_t column = lesser(first + int64_t{t} * across.step, across.end - across.step);
        read_bytes<16>(address_of(x, plane + job.x.pixel(0, y, column)), taps[t].at);
      }
      FERRULE_EACH(t, kAtOnce) {
        FERRULE_EACH(i, 4) best[i] = packed_maximum<kType>(best[i], taps[t][i] ^ flip);
      }
    }
  }
  FERRULE_EACH(i, 4) best[i] ^= flip;
  write_bytes<16>(address_of(job.y.storage, job.y.offset(place)), best.at);
}

}  // namespace

void enqueue(const Pooling& pool, const Queue& queue) {
  const Array& x = pool.x;
  const Array& y = pool.y;
  require_arguments(fits_float(x.dtype) && fits_float(y.dtype), "pooling has no such type");
  const int word_lanes = 16 / static_cast<int>(size_of(x.dtype));
  const bool in_words = pool.kind == Pooling::Max && x.rank <= 4 && same_type(x, y) &&
                        x.step >= 0 && have_channel_vectors({x, y}, word_lanes);
  const int lanes = in_words ? word_lanes : have_channel_vectors({x, y}) ? kLanes : 1;
  const PoolJob job{Places::of(y, lanes),
                    Image::of(x),
                    Image::of(y),
                    Slides::of(pool.window, x.rank),
                    pool.kind,
                    pool.adaptive,
                    pool.count_include_pad,
                    pool.p,
                    packed_word(-HUGE_VAL, y)};
  const auto kernel =
      in_words
          ? for_known_type(x.dtype, [](auto type) { return &pool_words<decltype(type)::value>; })
      : lanes > 1 ? pool_windows<kLanes>
                  : pool_windows<1>;
  start(kernel, Grid::over(job.places.count), job, queue);
}

}  // namespace ferrule::cuda::kernels
