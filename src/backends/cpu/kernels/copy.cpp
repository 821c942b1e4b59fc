// Moving data: copies, transpositions and resampling.
#include "backends/cpu/kernels/simd.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

template <class T>
FERRULE_INLINE StridedOf<T> flipped(StridedOf<T> m) {
  return {m.data, m.column_stride, m.row_stride};
}

template <class T>
FERRULE_INLINE StridedOf<T> from(StridedOf<T> m, int64_t row, int64_t column) {
  return {m.data + row * m.row_stride + column * m.column_stride, m.row_stride, m.column_stride};
}

template <class T>
void copy_singly(StridedOf<T> x, StridedOf<T> y, int64_t rows, int64_t columns) {
  // A very short inner loop would be all overhead.
  if (columns < 8 && rows > columns) return copy_singly(flipped(x), flipped(y), columns, rows);
  for (int64_t row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.row_stride;
    T* out = y.data + row * y.row_stride;
#pragma GCC unroll 4
    for (int64_t c = 0; c < columns; ++c) {
      __builtin_memcpy(out + c * y.column_stride, in + c * x.column_stride, sizeof(T));
    }
  }
}

FERRULE_INLINE void transpose_four(const float* in, int64_t in_pitch, float* out,
                                   int64_t out_pitch) {
  const hn::FixedTag<float, 4> four;
  hn::Vec<decltype(four)> v[4];
  FERRULE_UNROLL for (int i = 0; i < 4; ++i) v[i] = hn::LoadU(four, in + i * in_pitch);
  const auto low_even = hn::InterleaveLower(four, v[0], v[2]);
  const auto low_odd = hn::InterleaveLower(four, v[1], v[3]);
  const auto high_even = hn::InterleaveUpper(four, v[0], v[2]);
  const auto high_odd = hn::InterleaveUpper(four, v[1], v[3]);
  hn::StoreU(hn::InterleaveLower(four, low_even, low_odd), four, out);
  hn::StoreU(hn::InterleaveUpper(four, low_even, low_odd), four, out + out_pitch);
  hn::StoreU(hn::InterleaveLower(four, high_even, high_odd), four, out + 2 * out_pitch);
  hn::StoreU(hn::InterleaveUpper(four, high_even, high_odd), four, out + 3 * out_pitch);
}

// Three planes into pixels, as at the start of most networks, or two, as in a channel shuffle.
// Returns whether that is the case.
template <class T>
bool interleave_planes(StridedOf<T> x, StridedOf<T> y, int64_t rows, int64_t columns) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t kCount = hn::MaxLanes(tag);
  if (x.row_stride != 1 || y.column_stride != 1 || (columns != 2 && columns != 3) ||
      y.row_stride != columns || rows < kCount) {
    return false;
  }
  for (int64_t next = 0; next < rows; next += kCount) {
    const int64_t r = least(next, rows - kCount);
    const auto plane = [&](int64_t c) FERRULE_LAMBDA { return hn::LoadU(tag, from(x, r, c).data); };
    if (columns == 2) {
      hn::StoreInterleaved2(plane(0), plane(1), tag, y.data + 2 * r);
    } else {
      hn::StoreInterleaved3(plane(0), plane(1), plane(2), tag, y.data + 3 * r);
    }
  }
  return true;
}

#ifdef __AVX512BW__
// Up to 16 x 16. Interleaving each vector with the one half the block away, four times over,
// transposes it.
FERRULE_INLINE void transpose_block(Strided x, Strided y, int64_t rows, int64_t columns) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  Vec v[16];
  FERRULE_UNROLL for (int c = 0; c < 16; ++c) v[c] =
      c < columns ? load(x.data + c * x.column_stride, Partial{rows}) : splat(0);
  FERRULE_UNROLL for (int round = 0; round < 4; ++round) {
    Vec mixed[16];
    FERRULE_UNROLL for (int i = 0; i < 16; ++i) mixed[i].raw =
        _mm512_permutex2var_ps(v[i / 2].raw, i % 2 == 0 ? low : high, v[i / 2 + 8].raw);
    FERRULE_UNROLL for (int i = 0; i < 16; ++i) v[i] = mixed[i];
  }
  FERRULE_UNROLL for (int r = 0; r < 16; ++r) {
    if (r < rows) store(v[r], y.data + r * y.row_stride, Partial{columns});
  }
}
#endif

// x runs down its columns and y along its rows.
void transpose(Strided x, Strided y, int64_t rows, int64_t columns) {
#ifdef __AVX512BW__
  if (rows >= 8 && columns >= 8) {
    for (int64_t r = 0; r < rows; r += 16) {
      for (int64_t c = 0; c < columns; c += 16)
        transpose_block(from(x, r, c), from(y, r, c), least(16, rows - r), least(16, columns - c));
    }
    return;
  }
#endif
  // Within a band, each cache line of either side is used up before it can be evicted.
  constexpr int64_t kBand = 16;
  const int64_t even_rows = rows / 4 * 4;
  const int64_t even_columns = columns / 4 * 4;
  for (int64_t band = 0; band < even_rows; band += kBand) {
    for (int64_t c = 0; c < even_columns; c += 4) {
      for (int64_t r = band; r < least(band + kBand, even_rows); r += 4) {
        transpose_four(from(x, r, c).data, x.column_stride, from(y, r, c).data, y.row_stride);
      }
    }
  }
  if (even_columns < columns) {
    copy_singly(from(x, 0, even_columns), from(y, 0, even_columns), even_rows,
                columns - even_columns);
  }
  if (even_rows < rows)
    copy_singly(from(x, even_rows, 0), from(y, even_rows, 0), rows - even_rows, columns);
}

// With kTaps fixed, their places and weights stay in registers along a row.
template <int kTaps>
void blend_rows(const Blend& blend) {
  const Blend b = blend;
  const int64_t taps = kTaps > 0 ? kTaps : b.taps;
  for (int64_t row = 0; row < b.rows; ++row) {
    const int32_t* __restrict index = b.index + row * taps;
    const float* __restrict weight = b.weight + row * taps;
    float* out = b.y.data + row * b.y.pitch;
    if (b.columns == 1) {
      float sum = b.x.data[index[0] * b.x.pitch] * weight[0];
      for (int64_t t = 1; t < taps; ++t) sum += b.x.data[index[t] * b.x.pitch] * weight[t];
      *out = sum;
      continue;
    }
    for_each_vector(b.columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
      Vec sum = load(b.x.data + index[0] * b.x.pitch + c, part) * splat(weight[0]);
      for (int64_t t = 1; t < taps; ++t) {
        sum = hn::MulAdd(load(b.x.data + index[t] * b.x.pitch + c, part), splat(weight[t]), sum);
      }
      store(sum, out + c, part);
    });
  }
}

}  // namespace

void copy(Strided x, Strided y, int64_t rows, int64_t columns) {
  if (interleave_planes(x, y, rows, columns)) return;
  if (y.column_stride != 1 || (columns < 3 && rows > columns))
    return copy_singly(x, y, rows, columns);
  if (x.column_stride != 1 && x.column_stride != 0) {
    return x.row_stride == 1 ? transpose(x, y, rows, columns) : copy_singly(x, y, rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float* in = x.data + row * x.row_stride;
    float* out = y.data + row * y.row_stride;
    for_each_vector(columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
      store(x.column_stride != 0 ? load(in + c, part) : splat(*in), out + c, part);
    });
  }
}

void copy_bytes(StridedOf<uint8_t> x, StridedOf<uint8_t> y, int64_t rows, int64_t columns) {
  if (interleave_planes(x, y, rows, columns)) return;
  if (x.column_stride != 1 || y.column_stride != 1 || columns < 8)
    return copy_singly(x, y, rows, columns);
  for (int64_t row = 0; row < rows; ++row)
    __builtin_memcpy(from(y, row, 0).data, from(x, row, 0).data, columns);
}

void resample(const Blend& blend) {
  if (blend.taps == 2) return blend_rows<2>(blend);
  blend.taps == 4 ? blend_rows<4>(blend) : blend_rows<0>(blend);
}

}  // namespace ferrule::cpu::FERRULE_ISA
