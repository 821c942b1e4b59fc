// NonMaxSuppression, with a block for each class of each image, and then a pass that closes the
// gaps between their results. Overlaps are rounded as the reference's are.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/image.cuh"
#include "backends/cuda/kernels/support/sorting.cuh"

namespace ferrule::cuda::kernels {
namespace {

// Candidates are judged this many at a time, one by each thread.
constexpr int kBatch = 256;

struct Box {
  FERRULE_DEVICE float area() const { return (bottom - top) * (right - left); }

  FERRULE_DEVICE bool overlaps(const Box& other, float threshold) const {
    const float height = lesser(bottom, other.bottom) - greater(top, other.top);
    const float width = lesser(right, other.right) - greater(left, other.left);
    const float common = height * width;
    return height > 0 && width > 0 && common / (area() + other.area() - common) > threshold;
  }

  float top, left, bottom, right;
};

struct KeptBox {
  Box box;
  int64_t index;
};

struct SuppressJob {
  // Both are planes of one axis: a box's coordinates, and a class's scores.
  Image boxes, scores;
  Divisor classes;
  int64_t lists, most;
  float overlap, least_score;
  bool has_least_score, center_point_box;
  // For each list: room for all its candidates, for `most` kept boxes, and the number of those.
  uint64_t* entries;
  KeptBox* kept;
  int64_t* counts;
  int64_t *rows, *total;
};

// In shared memory, ahead of the room for sorting.
struct alignas(8) Batch {
  Box boxes[kBatch];
  bool is_alive[kBatch];
  uint32_t candidates;
};

FERRULE_DEVICE Box box_at(const SuppressJob& job, int64_t image, int64_t index) {
  float v[4];
  FERRULE_EACH(i, 4) {
    v[i] = load_one(job.boxes.storage, job.boxes.plane(image, index) + job.boxes.pixel(0, 0, i));
  }
  if (job.center_point_box) {
    return {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
  }
  return {lesser(v[0], v[2]), lesser(v[1], v[3]), greater(v[0], v[2]), greater(v[1], v[3])};
}

// Sorts those that pass the threshold, best first, and counts them in the batch.
FERRULE_DEVICE const uint64_t* rank_candidates(const SuppressJob& job, int64_t plane,
                                               Batch& batch) {
  const int64_t length = job.scores.sizes[2];
  uint64_t* entries = job.entries + blockIdx.x * length;
  if (threadIdx.x == 0) batch.candidates = 0;
  __syncthreads();
#pragma unroll 1
  for (int64_t i = threadIdx.x; i < length; i += kBatch) {
    const float score = load_one(job.scores.storage, plane + job.scores.pixel(0, 0, i));
    if (job.has_least_score ? score > job.least_score : !is_nan(score)) {
      entries[atomicAdd(&batch.candidates, 1U)] = entry_of(~key_of(score), i);
    }
  }
  __syncthreads();
  return sort_entries(entries, batch.candidates, reinterpret_cast<uint64_t*>(&batch + 1));
}

__global__ void __launch_bounds__(kBatch) suppress_lists(const __grid_constant__ SuppressJob job) {
  begin();
  Batch& batch = *shared<Batch>();
  const int thread = threadIdx.x;
  int64_t image = blockIdx.x;
  const int64_t label = peel(image, job.classes);
  const uint64_t* ranked = rank_candidates(job, job.scores.plane(image, label), batch);
  const int64_t candidates = batch.candidates;
  KeptBox* kept = job.kept + blockIdx.x * job.most;
  // The same in all threads.
  int64_t count = 0;
  for (int64_t first = 0; first < candidates && count < job.most; first += kBatch) {
    const auto size = static_cast<int>(lesser<int64_t>(candidates - first, kBatch));
    bool is_alive = thread < size;
    const int64_t index = is_alive ? position_in(ranked[first + thread]) : 0;
    const Box box = box_at(job, image, index);
#pragma unroll 1
    for (int64_t i = 0; i < count && is_alive; ++i)
      is_alive = !kept[i].box.overlaps(box, job.overlap);
    batch.boxes[thread] = box;
    batch.is_alive[thread] = is_alive;
    __syncthreads();
    // The best that is left stays, and removes those after it. A slow thread is still looking at
    // flags up to that one, which no longer change.
#pragma unroll 1
    for (int best = 0; best < size && count < job.most; ++best) {
      if (!batch.is_alive[best]) continue;
      if (thread == best) kept[count] = {box, index};
      ++count;
      if (thread > best && is_alive && batch.boxes[best].overlaps(box, job.overlap)) {
        batch.is_alive[thread] = is_alive = false;
      }
      __syncthreads();
    }
    __syncthreads();
  }
  if (thread == 0) job.counts[blockIdx.x] = count;
}

// A block of one warp writes one list's rows, and clears its own share of those past the end.
__global__ void __launch_bounds__(kWarp) write_kept_rows(const __grid_constant__ SuppressJob job) {
  begin();
  const int64_t list = blockIdx.x;
  int64_t before = 0;
  int64_t total = 0;
  for (int64_t i = threadIdx.x; i < job.lists; i += kWarp) {
    before += i < list ? job.counts[i] : 0;
    total += job.counts[i];
  }
  for (int gap = kWarp / 2; gap > 0; gap /= 2) {
    before += __shfl_xor_sync(kWholeWarp, before, gap);
    total += __shfl_xor_sync(kWholeWarp, total, gap);
  }
  if (list == 0 && threadIdx.x == 0) *job.total = total;
  int64_t image = list;
  const int64_t label = peel(image, job.classes);
  const auto write_row = [&](int64_t row, int64_t a, int64_t b, int64_t c) {
    job.rows[3 * row] = a, job.rows[3 * row + 1] = b, job.rows[3 * row + 2] = c;
  };
#pragma unroll 1
  for (int64_t i = threadIdx.x; i < job.most; i += kWarp) {
    const int64_t own = list * job.most + i;
    if (i < job.counts[list]) write_row(before + i, image, label, job.kept[own].index);
    if (own >= total) write_row(own, 0, 0, 0);
  }
}

}  // namespace

void enqueue(const Suppress& nms, const Queue& queue) {
  const int64_t length = nms.scores.shape[2];
  require_arguments(length <= INT32_MAX, "NonMaxSuppression has 32 bits for a box's number");
  const int64_t all = nms.scores.shape[0] * nms.scores.shape[1];
  const int64_t most = all > 0 ? nms.kept() : 0;
  const int64_t lists = most > 0 ? all : 0;
  auto* entries = pointer_to<uint64_t>(nms.scratch);
  auto* kept = reinterpret_cast<KeptBox*>(entries + lists * length);
  const SuppressJob job{Image::of(nms.boxes),
                        Image::of(nms.scores),
                        Divisor::of(nms.scores.shape[1]),
                        lists,
                        most,
                        nms.overlap,
                        nms.least_score,
                        nms.has_least_score,
                        nms.center_point_box,
                        entries,
                        kept,
                        reinterpret_cast<int64_t*>(kept + lists * most),
                        pointer_to<int64_t>(nms.rows),
                        pointer_to<int64_t>(nms.count)};
  const size_t room = std::min<int64_t>(length, kSharedEntries) * sizeof(uint64_t);
  start(suppress_lists, {lists, kBatch, sizeof(Batch) + room}, job, queue);
  start(write_kept_rows, {std::max<int64_t>(lists, 1), kWarp}, job, queue);
}

}  // namespace ferrule::cuda::kernels
