// TopK, with a block for each line. It finds the kth entry a byte at a time, by counting, and then
// sorts only those up to that one.
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/lines.cuh"
#include "backends/cuda/kernels/support/sorting.cuh"

namespace ferrule::cuda::kernels {
namespace {

constexpr int kDigits = 256;
constexpr int kMostSelectors = 1024;

struct TopJob {
  Lines x, values, indices;
  uint64_t* scratch;
  int64_t length;
  uint32_t k;
  bool is_float;
  // The sign bit of an integer, and what turns keys so that the best is the least.
  uint32_t sign, turn;
};

// In shared memory, ahead of the room for sorting.
struct Selection {
  uint32_t counts[kDigits];
  // The kth entry's bytes so far, its rank among the entries that begin so, and their number.
  uint64_t prefix;
  uint32_t rank, rivals;
  uint32_t collected;
};

FERRULE_DEVICE uint64_t entry_at(const TopJob& job, const Line& x, int64_t position) {
  const Words<1> word = x.fetch<1>(position);
  const uint32_t key = job.is_float ? key_of(decode(x.storage, word)[0]) : word[0] ^ job.sign;
  return entry_of(key ^ job.turn, position);
}

// The first warp finds the digit under which the running count reaches the rank.
FERRULE_DEVICE void choose_digit(Selection& selection, uint32_t rank, int shift) {
  constexpr int kEach = kDigits / kWarp;
  const int first = threadIdx.x * kEach;
  uint32_t own = 0;
  FERRULE_EACH(i, kEach) own += selection.counts[first + i];
  uint32_t through = own;
  for (unsigned gap = 1; gap < kWarp; gap *= 2) {
    const uint32_t earlier = __shfl_up_sync(kWholeWarp, through, gap);
    if (threadIdx.x >= gap) through += earlier;
  }
  uint32_t before = through - own;
  if (rank <= before || rank > through) return;
  int digit = first;
  while (before + selection.counts[digit] < rank) before += selection.counts[digit++];
  selection.prefix |= static_cast<uint64_t>(digit) << shift;
  selection.rank = rank - before;
  selection.rivals = selection.counts[digit];
}

// An entry that exactly k entries do not exceed.
FERRULE_DEVICE uint64_t find_bar(const TopJob& job, const Line& x, Selection& selection) {
  uint64_t prefix = 0;
  uint32_t rank = job.k;
  auto rivals = static_cast<uint32_t>(job.length);
  uint64_t open_bits = UINT64_MAX;
  for (int shift = 56; rivals != rank; shift -= 8, open_bits >>= 8) {
    for (int i = threadIdx.x; i < kDigits; i += blockDim.x) selection.counts[i] = 0;
    __syncthreads();
#pragma unroll 1
    for (int64_t i = threadIdx.x; i < job.length; i += blockDim.x) {
      const uint64_t entry = entry_at(job, x, i);
      if ((entry & ~open_bits) == prefix) atomicAdd(&selection.counts[entry >> shift & 0xff], 1U);
    }
    __syncthreads();
    if (threadIdx.x < kWarp) choose_digit(selection, rank, shift);
    __syncthreads();
    prefix = selection.prefix;
    rank = selection.rank;
    rivals = selection.rivals;
  }
  return prefix | open_bits;
}

__global__ void __launch_bounds__(kMostSelectors) select_top(const __grid_constant__ TopJob job) {
  begin();
  Selection& selection = *shared<Selection>();
  const int64_t line = blockIdx.x;
  const Line x = job.x.at(line);
  if (threadIdx.x == 0) selection.prefix = selection.collected = 0;
  __syncthreads();
  const uint64_t bar = find_bar(job, x, selection);

  uint64_t* entries = job.scratch + line * job.k;
#pragma unroll 1
  for (int64_t i = threadIdx.x; i < job.length; i += blockDim.x) {
    const uint64_t entry = entry_at(job, x, i);
    if (entry <= bar) entries[atomicAdd(&selection.collected, 1U)] = entry;
  }
  __syncthreads();
  const uint64_t* sorted =
      sort_entries(entries, job.k, reinterpret_cast<uint64_t*>(&selection + 1));

  const Line values = job.values.at(line);
  const Line indices = job.indices.at(line);
#pragma unroll 1
  for (int64_t i = threadIdx.x; i < job.k; i += blockDim.x) {
    const int64_t position = position_in(sorted[i]);
    if (values.exists()) put(values.storage, values.offset(i), x.fetch<1>(position));
    if (indices.exists())
      reinterpret_cast<int64_t*>(indices.storage.data)[indices.offset(i)] = position;
  }
}

}  // namespace

void enqueue(const SelectTop& top, const Queue& queue) {
  const Array& x = top.x;
  const int64_t length = x.shape[top.axis];
  const size_t size = size_of(x.dtype);
  require_arguments(size <= 4 && length <= INT32_MAX, "TopK has 32 bits for a value and its place");
  require_arguments(top.k >= 0 && top.k <= length, "TopK's k is beyond its axis");
  if (top.k == 0) return;
  const Axes others = Axes::of(x).without(top.axis);
  const auto lines = [&](const Array& array) {
    return array ? Lines::of(array, others, top.axis) : Lines{};
  };
  const TopJob job{lines(x),
                   lines(top.values),
                   lines(top.indices),
                   pointer_to<uint64_t>(top.scratch),
                   length,
                   static_cast<uint32_t>(top.k),
                   is_real(x),
                   is_signed(x.dtype) ? 1U << (8 * size - 1) : 0,
                   top.largest ? UINT32_MAX : 0};
  const int threads = std::max(kWarp, power_of_two(length / 4, kMostSelectors));
  const size_t room = top.k <= kSharedEntries ? top.k * sizeof(uint64_t) : 0;
  start(select_top, {others.size_in(x), threads, sizeof(Selection) + room}, job, queue);
}

}  // namespace ferrule::cuda::kernels
