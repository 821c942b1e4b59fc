// The memory that an array covers.
#pragma once

#include "backends/cuda/kernels/array.h"

namespace ferrule::cuda {

inline void* pointer_to(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}
inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// The elements from its first to its last, gaps included. No stride may be negative.
inline int64_t span_of(const Array& array) {
  int64_t last = 0;
  for (int i = 0; i < array.rank; ++i) last += (array.shape[i] - 1) * array.strides[i];
  return last + 1;
}
inline size_t span_bytes(const Array& array) { return span_of(array) * size_of(array.dtype); }

}  // namespace ferrule::cuda
