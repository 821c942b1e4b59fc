// Gathering by indices that come from data.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/number.cuh"

namespace ferrule::cuda::kernels {
namespace {

struct PickJob {
  int64_t count;
  Operand x, indices, y;
  int lanes, tuple_length;
  int64_t tuple_stride;
  int64_t sizes[kMaxRank], strides[kMaxRank];
  uint64_t fault;
};

__global__ void __launch_bounds__(kThreads) pick_units(const __grid_constant__ PickJob job) {
  const int64_t number = begin() * job.lanes;
  if (number >= job.count) return;
  const int64_t tuple = offset_at(job.indices.walk, number);
  int64_t source = offset_at(job.x.walk, number);
  bool inside = true;
#pragma unroll 1
  for (int k = 0; k < job.tuple_length && inside; ++k) {
    const int64_t index = load_index(job.indices.storage, tuple + k * job.tuple_stride);
    inside = index >= -job.sizes[k] && index < job.sizes[k];
    if (inside) source += (index < 0 ? index + job.sizes[k] : index) * job.strides[k];
  }
  if (!inside) report(job.fault, Fault::IndexOutOfRange);
  const int bytes = job.lanes << job.y.storage.shift;
  write_unit(address_of(job.y.storage, offset_at(job.y.walk, number)), bytes,
             inside ? read_unit(address_of(job.x.storage, source), bytes) : Words<4>::all(0));
}

}  // namespace

void enqueue(const Pick& pick, const Queue& queue) {
  require_arguments(same_type(pick.x, pick.y), "gathering cannot change the type");
  const Axes axes = Axes::of(pick.y);
  const auto allows = [&](int lanes) {
    return has_vectors(pick.x, axes, lanes) && has_vectors(pick.y, axes, lanes) &&
           has_repeats(pick.indices, axes, lanes) &&
           std::all_of(pick.strides, pick.strides + pick.count,
                       [&](int64_t stride) { return stride % lanes == 0; });
  };
  PickJob job{pick.y.size(),
              Operand::of(pick.x, axes),
              Operand::of(pick.indices, axes),
              Operand::of(pick.y, axes),
              16 / static_cast<int>(size_of(pick.y.dtype)),
              pick.count,
              pick.tuple_stride,
              {},
              {},
              queue.fault};
  while (job.lanes > 1 && !allows(job.lanes)) job.lanes /= 2;
  std::copy_n(pick.sizes, kMaxRank, job.sizes);
  std::copy_n(pick.strides, kMaxRank, job.strides);
  start(pick_units, Grid::over(job.count / job.lanes), job, queue);
}

}  // namespace ferrule::cuda::kernels
