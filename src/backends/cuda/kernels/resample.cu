// Resizing and padding by tables.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/number.cuh"

namespace ferrule::cuda::kernels {
namespace {

struct ResampleJob {
  struct Table {
    Coordinate coordinate;
    const int32_t* indices;
    const float* weights;
    int taps;
    int64_t stride;
  };

  int64_t count;
  // x's walk leaves out the axes of the tables.
  Operand x, y;
  int table_count;
  Table tables[Resample::kMaxAxes];
  int lanes;
  // One element's bits, repeated.
  uint64_t fill;
};

__global__ void __launch_bounds__(kThreads) select_units(const __grid_constant__ ResampleJob job) {
  const int64_t number = begin() * job.lanes;
  if (number >= job.count) return;
  int64_t source = offset_at(job.x.walk, number);
  bool inside = true;
#pragma unroll 1
  for (int i = 0; i < job.table_count; ++i) {
    const ResampleJob::Table& table = job.tables[i];
    const int32_t index = table.indices[position_at(table.coordinate, number)];
    inside = inside && index >= 0;
    source += index * table.stride;
  }
  const int bytes = job.lanes << job.y.storage.shift;
  const auto low = static_cast<uint32_t>(job.fill);
  const auto high = static_cast<uint32_t>(job.fill >> 32);
  write_unit(address_of(job.y.storage, offset_at(job.y.walk, number)), bytes,
             inside ? read_unit(address_of(job.x.storage, source), bytes)
                    : Words<4>{low, high, low, high});
}

// Adds up the taps of the tables from kLevel on. `rows` has the output's first entry in each.
template <int kLevel, int L>
FERRULE_DEVICE void add_taps(const ResampleJob& job, const int64_t* rows, int64_t source,
                             float weight, Lanes<L>& sum) {
  if constexpr (kLevel == Resample::kMaxAxes) {
    const Lanes<L> v = load<L>(job.x.storage, source);
    FERRULE_EACH(i, L) sum[i] = fmaf(weight, v[i], sum[i]);
  } else {
    const ResampleJob::Table& table = job.tables[kLevel];
    const bool is_used = kLevel < job.table_count;
#pragma unroll 1
    for (int t = 0; t < table.taps; ++t) {
      const int64_t index = is_used ? table.indices[rows[kLevel] + t] : 0;
      const float share = table.weights != nullptr ? table.weights[rows[kLevel] + t] : 1;
      add_taps<kLevel + 1>(job, rows, source + index * table.stride, weight * share, sum);
    }
  }
}

template <int L>
__global__ void __launch_bounds__(kThreads, kFewBlocks)
    blend_taps(const __grid_constant__ ResampleJob job) {
  const int64_t number = begin() * L;
  if (number >= job.count) return;
  int64_t rows[Resample::kMaxAxes] = {};
  bool inside = true;
  FERRULE_EACH(i, Resample::kMaxAxes) {
    if (i >= job.table_count) continue;
    rows[i] = position_at(job.tables[i].coordinate, number) * job.tables[i].taps;
    inside = inside && job.tables[i].indices[rows[i]] >= 0;
  }
  Lanes<L> sum = Lanes<L>::all(inside ? 0 : decode<1>(job.y.storage, {uint32_t(job.fill)})[0]);
  if (inside) add_taps<0>(job, rows, offset_at(job.x.walk, number), 1, sum);
  store(job.y, number, sum);
}

}  // namespace

void enqueue(const Resample& resample, const Queue& queue) {
  const Array& y = resample.y;
  const Axes axes = Axes::of(y);
  const auto size = static_cast<int>(size_of(y.dtype));
  ResampleJob job{};
  for (ResampleJob::Table& table : job.tables) table.taps = 1;
  Array x = resample.x;
  bool blends = !same_type(x, y);
  bool has_free_lanes = y.rank > 0;
  for (const Resample::Axis& entry : resample.axes) {
    if (!entry.indices) continue;
    const int64_t outputs = y.shape[entry.axis];
    job.tables[job.table_count++] = {
        Coordinate::of(y, axes, entry.axis), pointer_to<const int32_t>(entry.indices),
        pointer_to<const float>(entry.weights),
        outputs > 0 ? int(entry.indices.size() / outputs) : 1, x.strides[entry.axis]};
    x.shape[entry.axis] = outputs;
    x.strides[entry.axis] = 0;
    blends = blends || entry.weights;
    has_free_lanes = has_free_lanes && entry.axis != axes.innermost();
  }
  require_arguments(!blends || (is_real(x) && is_real(y)), "only real numbers can be interpolated");
  const Axes along{1, {axes.innermost()}};
  const auto allows = [&](int lanes) {
    return has_free_lanes && has_vectors(resample.x, along, lanes) && has_vectors(y, along, lanes);
  };
  job.count = y.size();
  job.x = Operand::of(x, axes);
  job.y = Operand::of(y, axes);
  job.lanes = blends ? kLanes : 16 / size;
  while (job.lanes > 1 && !allows(job.lanes)) job.lanes /= blends ? kLanes : 2;
  job.fill = repeated(bits_of(resample.fill, y), y.dtype);
  const auto kernel = !blends ? select_units : job.lanes > 1 ? blend_taps<kLanes> : blend_taps<1>;
  start(kernel, Grid::over(job.count / job.lanes), job, queue);
}

}  // namespace ferrule::cuda::kernels
