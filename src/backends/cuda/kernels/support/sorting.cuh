// Ranking by a whole block. An entry has a key in its high half and a position in its low half, so
// no two are equal, and the result does not depend on the order in which they were collected.
#pragma once

#include "backends/cuda/kernels/support/grid.cuh"

namespace ferrule::cuda::kernels {

// So many entries are sorted in shared memory.
inline constexpr int kSharedEntries = 4096;

// An integer that sorts as x does. The two zeros are equal, and NaN is the greatest.
FERRULE_DEVICE uint32_t key_of(float x) {
  return is_nan(x) ? UINT32_MAX : x < 0 ? ~__float_as_uint(x) : __float_as_uint(x) | 0x80000000U;
}

FERRULE_DEVICE uint64_t entry_of(uint32_t key, int64_t position) {
  return uint64_t{key} << 32 | static_cast<uint64_t>(position);
}

FERRULE_DEVICE int64_t position_in(uint64_t entry) { return static_cast<uint32_t>(entry); }

// A bitonic sort whose exchanges all put the lesser first, so that entries beyond the count need
// not exist. Every thread calls it, after a barrier, and it ends with one. Returns where the result
// is: in `room`, which is shared memory for min(count, kSharedEntries), or else in place.
FERRULE_DEVICE const uint64_t* sort_entries(uint64_t* entries, uint32_t count, uint64_t* room) {
  if (count <= kSharedEntries) {
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) room[i] = entries[i];
    entries = room;
    __syncthreads();
  }
  for (uint32_t half = 1; half < count; half *= 2) {
    for (uint32_t gap = half; gap > 0; gap /= 2) {
      // The first step of a merge pairs each entry with its mirror image.
      const uint32_t partner_bits = gap == half ? 2 * gap - 1 : gap;
#pragma unroll 1
      for (uint32_t pair = threadIdx.x;; pair += blockDim.x) {
        const uint32_t low = 2 * pair - (pair & (gap - 1));
        if (low >= count) break;
        const uint32_t high = low ^ partner_bits;
        if (high >= count) continue;
        const uint64_t a = entries[low];
        const uint64_t b = entries[high];
        if (b < a) entries[low] = b, entries[high] = a;
      }
      __syncthreads();
    }
  }
  return entries;
}

}  // namespace ferrule::cuda::kernels
