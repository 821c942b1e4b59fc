// The matrix product in bfloat16, with sums in float32. The two instructions are written in
// assembly, so that nothing else is compiled for a processor that has them.
#ifdef __AVX512BW__
#include "backends/cpu/kernels/microkernel.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

struct Pairs {
  static FERRULE_INLINE void add(Vec& sum, Vec x, Vec w) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
  }
};

// To the nearest, with ties to even.
FERRULE_INLINE __m512i narrowed(Vec first, Vec second) {
  __m512i halves;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first.raw), "v"(second.raw));
  return halves;
}

}  // namespace

void bf16_product(const ProductBlock& block) { multiply_by<Pairs>(block); }

void narrow_rows(const float* const* sources, int64_t offset, int64_t rows, int64_t count,
                 RowsOf<uint16_t> y) {
  const int64_t whole = count / (2 * kLanes) * (2 * kLanes);
  const __mmask32 rest = (1U << (count - whole)) - 1;
  const auto low = static_cast<__mmask16>(rest);
  const auto high = static_cast<__mmask16>(rest >> kLanes);
  for (int64_t row = 0; row < rows; ++row) {
    const float* in = sources[row] + offset;
    uint16_t* out = y.data + row * y.pitch;
    for (int64_t c = 0; c < whole; c += 2 * kLanes)
      _mm512_storeu_si512(out + c, narrowed(load(in + c), load(in + c + kLanes)));
    if (rest == 0) continue;
    const Vec first{_mm512_maskz_loadu_ps(low, in + whole)};
    const Vec second{high != 0 ? _mm512_maskz_loadu_ps(high, in + whole + kLanes) : first.raw};
    _mm512_mask_storeu_epi16(out + whole, rest, narrowed(first, second));
  }
}

void narrow_weights(Rows x, int64_t first, int64_t rows, int64_t columns, Rows panel) {
  const hn::RebindToUnsigned<Tag> words;
  const hn::Rebind<uint16_t, Tag> halves;
  for (int64_t row = 0; row < rows; ++row) {
    float* out = panel.data + (first + row) / 2 * panel.pitch;
    const int shift = (first + row) % 2 == 0 ? 0 : 16;
    for_each_vector(columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
      const Vec value = load(x.data + row * x.pitch + c, part);
      const auto own = hn::LowerHalf(halves, hn::Vec512<uint16_t>{narrowed(value, value)});
      const auto placed = hn::ShiftLeftSame(hn::PromoteTo(words, own), shift);
      store(hn::Or(load(out + c, part), hn::BitCast(kTag, placed)), out + c, part);
    });
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
#endif
