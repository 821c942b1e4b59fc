// LayerNormalization. A row of up to 4096 elements is read once, and stays in its team's registers.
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

// Both loads are under way before either is needed.
template <int L>
FERRULE_DEVICE Lanes<L> load_sum(const Line& x, const Line& residual, int64_t at) {
  const Words<L> first = x.fetch<L>(at);
  const Words<L> second = residual.fetch<L>(at);
  Lanes<L> v = decode(x.storage, first);
  if (residual.exists()) {
    const Lanes<L> addend = decode(residual.storage, second);
    FERRULE_EACH(i, L) v[i] += addend[i];
  }
  return v;
}

template <int L>
__global__ void __launch_bounds__(Team::kMostThreads)
    normalize_rows(const __grid_constant__ RowsJob job) {
  const int64_t row = job.team.line(begin());
  // Threads beyond the last row still take part in their warp's shuffles.
  const int64_t length = row < job.rows ? job.length : 0;
  const int64_t first = job.team.member() * L;
  const int64_t step = job.team.size * L;
  const Line x = job.x.at(row);
  const Line residual = job.residual.at(row);

  Lanes<L> kept = Lanes<L>::all(0);
  float sum = 0;
#pragma unroll 1
  for (int64_t at = first; at < length; at += step) {
    const Lanes<L> v = load_sum<L>(x, residual, at);
    if (at == first) kept = v;
    FERRULE_EACH(i, L) sum += v[i];
  }
  const float mean = job.team.sum(sum, 0) / static_cast<float>(job.length);

  float squares = 0;
#pragma unroll 1
  for (int64_t at = first; at < length; at += step) {
    const Lanes<L> v = at == first ? kept : load_sum<L>(x, residual, at);
    FERRULE_EACH(i, L) squares = fmaf(v[i] - mean, v[i] - mean, squares);
  }
  const float variance = job.team.sum(squares, 1) / static_cast<float>(job.length);
  const float inverse = 1 / sqrtf(variance + job.epsilon);

  const Line scale{job.scale.storage, 0, job.scale.pitch};
  const Line bias{job.bias.storage, 0, job.bias.pitch};
  const Line y = job.y.at(row);
  const Line total = job.sum.at(row);
#pragma unroll 1
  for (int64_t at = first; at < length; at += step) {
    const Words<L> scale_words = scale.fetch<L>(at);
    const Words<L> bias_words = bias.fetch<L>(at);
    Lanes<L> v = at == first ? kept : load_sum<L>(x, residual, at);
    if (total.exists()) total.store(at, v);
    const Lanes<L> factor = scale.exists() ? decode(scale.storage, scale_words) : Lanes<L>::all(1);
    const Lanes<L> addend = decode(bias.storage, bias_words);
    FERRULE_EACH(i, L) v[i] = fmaf((v[i] - mean) * inverse, factor[i], addend[i]);
    y.store(at, v);
  }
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
  job.team = Team::of(has_lanes ? job.length / kLanes : (job.length + 3) / 4);
  start(has_lanes ? normalize_rows<kLanes> : normalize_rows<1>, job.team.grid(job.rows), job,
        queue);
}

}  // namespace ferrule::cuda::kernels
