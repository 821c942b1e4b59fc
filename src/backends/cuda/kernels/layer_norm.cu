// LayerNormalization. A row of vectors is read once, and stays in its team's registers.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/lines.cuh"

namespace ferrule::cuda::kernels {
namespace {

struct RowsJob {
  Team team;
  int64_t rows, length;
  Lines x, residual, scale, bias, y, sum;
  float epsilon;
};

FERRULE_DEVICE float inverse_deviation(const RowsJob& job, float squares) {
  return rsqrtf(job.team.sum(squares, 1) / static_cast<float>(job.length) + job.epsilon);
}

// A thread's V vectors of a row. Each function asks for an array's type once for them all.
template <int V>
struct Share {
  using Raw = Lanes<V, Words<kLanes>>;
  using Values = Lanes<V, Lanes<kLanes>>;

  FERRULE_DEVICE bool has(int i) const { return first + i * step < length; }

  // What does not exist reads as zero bits.
  FERRULE_DEVICE Raw fetch(const Storage& storage, int64_t origin) const {
    Raw raw = Raw::all(Words<kLanes>::all(0));
    if (storage.data == nullptr) return raw;
    with_known_type(storage, [&](Storage known) {
      known.data = address_of(known, origin + first);
      FERRULE_EACH(i, V) {
        if (has(i)) raw[i] = kernels::fetch<kLanes>(known, i * step);
      }
    });
    return raw;
  }

  // Calls use(value, element) for each, if the array exists.
  template <class Use>
  FERRULE_DEVICE static void combine(Values& values, const Storage& storage, const Raw& raw,
                                     Use use) {
    if (storage.data == nullptr) return;
    with_known_type(storage, [&](const Storage& known) {
      FERRULE_EACH(i, V) {
        const Lanes<kLanes> v = decode(known, raw[i]);
        FERRULE_EACH(k, kLanes) use(values[i][k], v[k]);
      }
    });
  }

  FERRULE_DEVICE void store(const Line& line, const Values& values) const {
    with_known_type(line.storage, [&](Storage known) {
      known.data = address_of(known, line.origin + first);
      FERRULE_EACH(i, V) {
        if (has(i)) kernels::store(known, i * step, values[i]);
      }
    });
  }

  int first, step, length;
};

template <int V>
__global__ void __launch_bounds__(Team::kMostThreads)
    normalize_vectors(const __grid_constant__ RowsJob job) {
  const int64_t row = job.team.line(begin());
  // Threads beyond the last row still take part in their warp's shuffles.
  const Share<V> share{job.team.member() * kLanes, job.team.size * kLanes,
                       row < job.rows ? static_cast<int>(job.length) : 0};
  const auto add = [](float& value, float other) { value += other; };
  const auto x = share.fetch(job.x.storage, job.x.at(row).origin);
  const auto residual = share.fetch(job.residual.storage, job.residual.at(row).origin);
  // Early where there are registers to spare, and otherwise late.
  typename Share<V>::Raw scale, bias;
  if (V == 1) scale = share.fetch(job.scale.storage, 0), bias = share.fetch(job.bias.storage, 0);
  auto v = Share<V>::Values::all(Lanes<kLanes>::all(0));
  share.combine(v, job.x.storage, x, [](float& value, float other) { value = other; });
  share.combine(v, job.residual.storage, residual, add);
  if (job.sum.storage.data != nullptr) share.store(job.sum.at(row), v);

  float sum = 0;
  FERRULE_EACH(i, V) {
    float own = 0;
    FERRULE_EACH(k, kLanes) own += v[i][k];
    if (share.has(i)) sum += own;
  }
  const float mean = job.team.sum(sum, 0) / static_cast<float>(job.length);
  float squares = 0;
  FERRULE_EACH(i, V) {
    float own = 0;
    FERRULE_EACH(k, kLanes) v[i][k] -= mean, own = fmaf(v[i][k], v[i][k], own);
    if (share.has(i)) squares += own;
  }
  const float inverse = inverse_deviation(job, squares);

  if (V > 1) scale = share.fetch(job.scale.storage, 0), bias = share.fetch(job.bias.storage, 0);
  FERRULE_EACH(i, V) FERRULE_EACH(k, kLanes) v[i][k] *= inverse;
  share.combine(v, job.scale.storage, scale, [](float& value, float other) { value *= other; });
  share.combine(v, job.bias.storage, bias, add);
  share.store(job.y.at(row), v);
}

// Any row, in three passes.
__global__ void __launch_bounds__(Team::kMostThreads)
    normalize_elements(const __grid_constant__ RowsJob job) {
  const int64_t row = job.team.line(begin());
  const int64_t length = row < job.rows ? job.length : 0;
  const Line x = job.x.at(row);
  const Line residual = job.residual.at(row);
  const auto for_each_value = [&](auto use) {
#pragma unroll 1
    for (int64_t at = job.team.member(); at < length; at += job.team.size) {
      use(at, x.load<1>(at)[0] + (residual.exists() ? residual.load<1>(at)[0] : 0));
    }
  };
  float sum = 0;
  for_each_value([&](int64_t, float value) { sum += value; });
  const float mean = job.team.sum(sum, 0) / static_cast<float>(job.length);
  float squares = 0;
  for_each_value(
      [&](int64_t, float value) { squares = fmaf(value - mean, value - mean, squares); });
  const float inverse = inverse_deviation(job, squares);

  const Line scale{job.scale.storage, 0, job.scale.pitch};
  const Line bias{job.bias.storage, 0, job.bias.pitch};
  const Line y = job.y.at(row);
  const Line total = job.sum.at(row);
  for_each_value([&](int64_t at, float value) {
    if (total.exists()) total.store<1>(at, {value});
    value = (value - mean) * inverse * (scale.exists() ? scale.load<1>(at)[0] : 1);
    y.store<1>(at, {value + (bias.exists() ? bias.load<1>(at)[0] : 0)});
  });
}

// For each thread, or 0 if the row is too long. With few rows the time is that of one thread; with
// many, it is what all of them do.
int vectors_each(int64_t rows, int64_t vectors) {
  constexpr int64_t kFewVectors = 1 << 16;
  if (vectors > 4 * Team::kMostThreads) return 0;
  if (vectors <= Team::kMostThreads && (rows * vectors < kFewVectors || vectors < 8)) return 1;
  return vectors % 3 == 0 && vectors <= 3 * Team::kMostThreads ? 3 : 4;
}

}  // namespace

void enqueue(const NormalizeRows& norm, const Queue& queue) {
  const Array& x = norm.x;
  if (x.size() == 0) return;
  const int axis = x.rank - 1;
  const Axes others = Axes::of(norm.y).without(axis);
  bool has_lanes = true;
  const auto lines = [&](const Array& array) {
    if (!array) return Lines{};
    const Array whole = broadcast_like(array, x);
    has_lanes = has_lanes && has_vectors(whole, {1, {axis}});
    return Lines::of(whole, others, axis);
  };
  RowsJob job{{},
              others.size_in(x),
              x.shape[axis],
              lines(x),
              lines(norm.residual),
              lines(norm.scale),
              lines(norm.bias),
              lines(norm.y),
              lines(norm.sum),
              norm.epsilon};
  const int each = has_lanes ? vectors_each(job.rows, job.length / kLanes) : 0;
  const int elements = each > 0 ? each * kLanes : 4;
  job.team = Team::of((job.length + elements - 1) / elements);
  const auto kernel = each == 0   ? normalize_elements
                      : each == 1 ? normalize_vectors<1>
                      : each == 3 ? normalize_vectors<3>
                                  : normalize_vectors<4>;
  start(kernel, job.team.grid(job.rows), job, queue);
}

}  // namespace ferrule::cuda::kernels
