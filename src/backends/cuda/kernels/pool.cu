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
  Divisor dilations[kSpatial];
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
  // How many taps lie before a position.
  const auto taps_before = [&](int64_t position) {
    const int64_t distance = greater<int64_t>(position - start, 0) + slide.dilation - 1;
    return lesser<int64_t>(slide.dilation > 1 ? quotient(distance, job.dilations[axis]) : distance,
                           slide.kernel);
  };
  const int64_t first = taps_before(0);
  const int64_t end = taps_before(size);
  const int64_t counted = job.count_include_pad ? taps_before(size + slide.pad_end) : end - first;
  return {start + first * slide.dilation, start + end * slide.dilation, slide.dilation,
          static_cast<float>(counted)};
}

// Only a single lane can be Lp.
template <int L>
__global__ void __launch_bounds__(kThreads, kFewBlocks)
    pool_windows(const __grid_constant__ PoolJob job) {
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
        } else if (L == 1) {
          result[0] += powf(fabsf(v[0]), p);
        }
      }
    }
  }
  if (job.kind == Pooling::Average) {
    const float divisor = fmaxf(deep.divisor * down.divisor * across.divisor, 1);
    FERRULE_EACH(i, L) result[i] /= divisor;
  } else if (L == 1 && job.kind == Pooling::Lp) {
    result[0] = powf(result[0], 1 / p);
  } else if (deep.first >= deep.end || down.first >= down.end || across.first >= across.end) {
    return put(job.y.storage, job.y.offset(place), Words<L>::all(job.nothing));
  }
  store(job.y.storage, job.y.offset(place), result);
}

// The positions [first, end) under a window without dilation, along an axis of 31 bits.
struct Span {
  FERRULE_DEVICE static Span of(const PoolJob& job, int axis, int64_t o) {
    const Slide& slide = job.slides.along[axis];
    const int start = static_cast<int>(o) * slide.stride - slide.pad_begin;
    return {greater(start, 0), lesser(start + slide.kernel, static_cast<int>(job.x.sizes[axis]))};
  }

  int first, end;
};

// The greatest over two axes, of 16 bytes to a thread, without unpacking them.
template <DType kType>
__global__ void __launch_bounds__(kThreads, kFewBlocks)
    pool_words(const __grid_constant__ PoolJob job) {
  constexpr int kAtOnce = 3;
  const int64_t thread = begin();
  if (thread >= job.places.count) return;
  const Place place = job.places.at(thread);
  const Span down = Span::of(job, 1, place.at[1]);
  const Span across = Span::of(job, 2, place.at[2]);
  const Storage x = known_as<kType>(job.x.storage);
  const uint32_t flip = kType == DType::UInt8 ? x.flip : 0;
  const char* plane = address_of(x, job.x.plane(place.image, place.channel));
  const auto row_bytes = static_cast<int>(job.x.strides[1]) * (1 << x.shift);
  const auto pixel_bytes = static_cast<int>(job.x.strides[2]) * (1 << x.shift);
  const bool is_empty = down.first >= down.end || across.first >= across.end;
  Words<4> best = Words<4>::all(kType == DType::UInt8 && !is_empty ? 0 : job.nothing ^ flip);
#pragma unroll 1
  for (int top = down.first; top < down.end; top += kAtOnce) {
#pragma unroll 1
    for (int left = across.first; left < across.end; left += kAtOnce) {
      // Past the window's end its last taps are read again, which changes no maximum.
      Words<4> taps[kAtOnce * kAtOnce];
      FERRULE_EACH(t, kAtOnce * kAtOnce) {
        const char* line = plane + int64_t{lesser(top + t / kAtOnce, down.end - 1)} * row_bytes;
        const int column = lesser(left + t % kAtOnce, across.end - 1);
        read_bytes<16>(line + int64_t{column} * pixel_bytes, taps[t].at);
      }
      FERRULE_EACH(t, kAtOnce * kAtOnce) {
        FERRULE_EACH(i, 4) best[i] = packed_maximum<kType>(best[i], taps[t][i] ^ flip);
      }
    }
  }
  FERRULE_EACH(i, 4) best[i] ^= flip;
  write_bytes<16>(address_of(job.y.storage, job.y.offset(place)), best.at);
}

bool suits_words(const Pooling& pool, int lanes) {
  const Array& x = pool.x;
  if (pool.kind != Pooling::Max || pool.adaptive || x.rank != 4) return false;
  return same_type(x, pool.y) && x.step >= 0 && have_channel_vectors({x, pool.y}, lanes) &&
         pool.window[0].dilation == 1 && pool.window[1].dilation == 1 &&
         has_small_planes({x}, pool.window, pool.y);
}

}  // namespace

void enqueue(const Pooling& pool, const Queue& queue) {
  const Array& x = pool.x;
  const Array& y = pool.y;
  require_arguments(fits_float(x.dtype) && fits_float(y.dtype), "pooling has no such type");
  const int word_lanes = 16 / static_cast<int>(size_of(x.dtype));
  const bool in_words = suits_words(pool, word_lanes);
  const bool has_lanes = pool.kind != Pooling::Lp && have_channel_vectors({x, y});
  PoolJob job{Places::of(y, in_words    ? word_lanes
                            : has_lanes ? kLanes
                                        : 1),
              Image::of(x),
              Image::of(y),
              Slides::of(pool.window, x.rank),
              {},
              pool.kind,
              pool.adaptive,
              pool.count_include_pad,
              pool.p,
              packed_word(-HUGE_VAL, y)};
  for (int i = 0; i < kSpatial; ++i) job.dilations[i] = Divisor::of(job.slides.along[i].dilation);
  auto kernel = has_lanes ? pool_windows<kLanes> : pool_windows<1>;
  if (in_words) kernel = for_known_type(x.dtype, [](auto type) { return &pool_words<type.value>; });
  start(kernel, Grid::over(job.places.count), job, queue);
}

}  // namespace ferrule::cuda::kernels
