// Transcendental functions on vectors, good to a few units in float32's last place. The polynomials
// are minimax fits, or series where their coefficients are fractions.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace ferrule::cpu::FERRULE_ISA {

// The coefficients run from the highest power down.
template <class... Rest>
FERRULE_INLINE Vec polynomial(Vec x, float highest, Rest... rest) {
  Vec sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

// x = n * ln 2 + rest, with n whole and |rest| <= ln 2 / 2.
struct Octaves {
  Vec n, rest;
};

FERRULE_INLINE Octaves split_octaves(Vec x) {
  // Floats this large have no fraction, so adding it rounds.
  const Vec rounder = splat(0x1.8p23F);
  const Vec n = hn::MulAdd(x, splat(1.44269504F), rounder) - rounder;
  // ln 2 in two parts, the first so short that its product is exact.
  return {n, hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x))};
}

// v * 2^n, for a whole n within +-252.
FERRULE_INLINE Vec times_power_of_two(Vec v, Vec n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return Vec{_mm512_maskz_scalef_ps(0xffff, v.raw, n.raw)};
#else
  // In two halves, so that both factors are normal numbers whatever the result is.
  const hn::RebindToUnsigned<Tag> bits;
  const Vec biased = splat(0x1.8p23F + 127);
  const Vec first = hn::MulAdd(n, splat(0.5F), biased);
  const Vec second = n - (first - biased) + biased;
  const auto power = [&](Vec exponent) FERRULE_LAMBDA {
    return hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(bits, exponent)));
  };
  return v * power(first) * power(second);
#endif
}

FERRULE_INLINE Vec exp(Vec x) {
  // Beyond these the result is zero or infinite.
  const auto [n, r] = split_octaves(clamp(x, splat(-105), splat(89)));
  return times_power_of_two(
      polynomial(r, 0.00831252057F, 0.0418902971F, 0.166671157F, 0.499992311F, 1.0F, 1.0F), n);
}

// exp(x) - 1, which keeps its digits near zero. For x <= 0.
FERRULE_INLINE Vec expm1(Vec x) {
  const auto [n, r] = split_octaves(at_least(x, splat(-20)));
  const Vec small = r * polynomial(r, 0.0013882526F, 0.00836654101F, 0.0416672006F, 0.166665435F,
                                   0.49999997F, 1.0F);
  const Vec power = times_power_of_two(splat(1), n);
  return hn::MulAdd(small, power, power - splat(1));
}

// For f from 0 to 1.
FERRULE_INLINE Vec exp2_of_fraction(Vec f) {
  return polynomial(f, 0.00186714204F, 0.00901700463F, 0.0557999313F, 0.240164444F, 0.693151295F,
                    1.0F);
}

// 2^t. It takes half the instructions of exp(), whose care over large arguments a sigmoid has no
// use for: it is flat there.
FERRULE_INLINE Vec exp2(Vec t) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Both instructions round t down themselves, and cope with any size.
  const Vec fraction{
      _mm512_maskz_reduce_ps(0xffff, t.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  return times_power_of_two(exp2_of_fraction(fraction), t);
#else
  // At these bounds the exponent's bits are those of zero and of infinity.
  const Vec bounded = clamp(t, splat(-126.75F), splat(128.25F));
  const Vec bias = splat(0x1.8p23F + 127);
  const Vec exponent = bounded - splat(0.5F) + bias;
  const hn::RebindToUnsigned<Tag> bits;
  return exp2_of_fraction(bounded - (exponent - bias)) *
         hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(bits, exponent)));
#endif
}

// log((1 + s) / (1 - s)), for s within 1/3 of zero.
FERRULE_INLINE Vec log_of_ratio(Vec s) {
  const Vec z = s * s;
  const Vec rest = polynomial(z, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
  return hn::MulAdd(s * z, rest, s + s);
}

FERRULE_INLINE Vec log(Vec x) {
  const hn::RebindToSigned<Tag> words;
  const auto is_tiny = hn::Lt(x, splat(0x1p-126F));
  // x = m * 2^n, with m within a factor of the root of 2 of 1.
  const auto least = hn::BitCast(words, splat(0.707106781F));
  const auto bits =
      hn::BitCast(words, hn::Abs(hn::IfThenElse(is_tiny, x * splat(0x1p23F), x))) - least;
  const Vec n =
      hn::ConvertTo(kTag, hn::ShiftRight<23>(bits)) - hn::IfThenElseZero(is_tiny, splat(23));
  const Vec m = hn::BitCast(kTag, hn::And(bits, hn::Set(words, 0x7fffff)) + least);
  const Vec rest =
      hn::MulAdd(n, splat(-2.12194440e-4F), log_of_ratio((m - splat(1)) / (m + splat(1))));
  const Vec finite = hn::MulAdd(n, splat(0.693359375F), rest);
  const Vec infinity = splat(__builtin_inff());
  const Vec outside =
      hn::IfThenElse(hn::Eq(x, splat(0)), hn::Neg(infinity), splat(__builtin_nanf("")));
  return hn::IfThenElse(hn::Gt(x, splat(0)), hn::IfThenElse(hn::Lt(x, infinity), finite, x),
                        outside);
}

FERRULE_INLINE Vec softplus(Vec x) {
  const Vec e = exp(hn::Neg(hn::Abs(x)));
  return at_least(x, splat(0)) + log_of_ratio(e / (e + splat(2)));
}

// sin(x), or with one more quarter of a turn, cos(x).
template <int kQuarters>
FERRULE_INLINE Vec sine(Vec x) {
  const hn::RebindToSigned<Tag> words;
  const Vec rounder = splat(0x1.8p23F);
  const Vec rounded = hn::MulAdd(x, splat(0.636619772F), rounder);
  const Vec n = rounded - rounder;
  // A quarter turn in three parts, the first two so short that their products are exact.
  Vec r = hn::MulAdd(n, splat(-1.5703125F), x);
  r = hn::MulAdd(n, splat(-7.54978995e-8F), hn::MulAdd(n, splat(-0x1.fb4p-12F), r));
  const Vec z = r * r;
  const Vec odd =
      hn::MulAdd(r * z, polynomial(z, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6), r);
  const Vec even =
      polynomial(z, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const auto quarter = hn::BitCast(words, rounded) + hn::Set(words, kQuarters);
  const Vec sign = hn::BitCast(kTag, hn::ShiftLeft<30>(hn::And(quarter, hn::Set(words, 2))));
  const auto is_turned = hn::RebindMask(kTag, hn::TestBit(quarter, hn::Set(words, 1)));
  const Vec near = hn::Xor(hn::IfThenElse(is_turned, even, odd), sign);
  constexpr float kFarthest = 8192;
  if (hn::AllFalse(kTag, hn::Gt(hn::Abs(x), splat(kFarthest)))) return near;
  float angles[kLanes];
  float results[kLanes];
  store(x, angles);
  store(near, results);
  for (int i = 0; i < kLanes; ++i) {
    if (__builtin_fabsf(angles[i]) > kFarthest)
      results[i] = kQuarters == 0 ? __builtin_sinf(angles[i]) : __builtin_cosf(angles[i]);
  }
  return load(results);
}

// x * sigmoid(t)
FERRULE_INLINE Vec gated(Vec x, Vec t) {
  const Vec slope = splat(-1.44269504F);
  if constexpr (kLanes == 16) return x / (splat(1) + exp2(t * slope));
  // exp2() again, with its first and last products fused into their neighbours.
  const Vec bounded = clamp(t, splat(-88.9F), splat(88));
  const Vec bias = splat(0x1.8p23F + 127);
  const Vec exponent = hn::MulAdd(bounded, slope, bias);
  const Vec fraction = polynomial(hn::MulAdd(bounded, slope, bias - exponent), 0.00133002572F,
                                  0.00966975086F, 0.0555056041F, 0.240222813F, 0.693147181F, 1.0F);
  const hn::RebindToUnsigned<Tag> bits;
  const Vec power = hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(bits, exponent)));
  return x / hn::MulAdd(fraction, power, splat(1));
}

FERRULE_INLINE Vec tanh(Vec x) {
  const Vec e = expm1(hn::Abs(x) * splat(-2));
  return hn::CopySign(e / (e + splat(2)), x);
}

// log(erfc(t)) for t >= 0. Past the fit's end erfc is below 1e-8, and is taken as zero.
FERRULE_INLINE Vec log_erfc(Vec t) {
  const Vec fit =
      t * polynomial(t, -2.70677519e-05F, 0.000292033539F, -0.00103240611F, -0.000462862256F,
                     0.0194695201F, -0.102852859F, -0.636612952F, -1.12837923F);
  return hn::IfThenElse(hn::Gt(t, splat(4.1F)), splat(-200), fit);
}

FERRULE_INLINE Vec erf(Vec x) { return hn::CopySign(expm1(log_erfc(hn::Abs(x))), x); }

#ifdef __AVX512BW__
// The normal distribution's tail as 32 quartics, each in the distance from its own multiple of the
// width. Picking their coefficients takes permutations, which leave the multipliers free.
struct TailPieces {
  static constexpr int kCount = 32;
  static constexpr double kWidth = 3.0 / 16;

  // By power. The last piece is zero, for a tail below 6e-9.
  alignas(64) float coefficients[5][kCount] = {};

  // Each piece's Taylor series also gives the tail and the density at the next.
  consteval TailPieces() {
    constexpr int kTerms = 24;
    double tail = 0.5;
    double density = 0.3989422804014327;
    for (int piece = 0; piece + 1 < kCount; ++piece) {
      double of_tail[kTerms] = {tail};
      double of_density[kTerms] = {density};
      for (int n = 1; n < kTerms; ++n) {
        const double earlier = n > 1 ? of_density[n - 2] : 0;
        of_tail[n] = -kWidth * of_density[n - 1] / n;
        of_density[n] = -kWidth * kWidth * (piece * of_density[n - 1] + earlier) / n;
        tail += of_tail[n];
        density += of_density[n];
      }
      // Chebyshev's nearest to the fifth power, from -1/2 to 1/2.
      of_tail[3] += of_tail[5] * 5 / 16;
      of_tail[1] -= of_tail[5] * 5 / 256;
      for (int n = 0; n < 5; ++n) coefficients[n][piece] = static_cast<float>(of_tail[n]);
    }
  }
};

FERRULE_INLINE Vec normal_tail(Vec t) {
  static constexpr TailPieces kPieces;
  const Vec place = at_most(t * splat(1 / TailPieces::kWidth), splat(TailPieces::kCount - 1));
  // The piece's number is in the low bits.
  const Vec rounded = place + splat(0x1.8p23F);
  const auto coefficient = [&](int power) FERRULE_LAMBDA {
    const float* all = kPieces.coefficients[power];
    return Vec{_mm512_permutex2var_ps(load(all).raw, _mm512_castps_si512(rounded.raw),
                                      load(all + kLanes).raw)};
  };
  const Vec distance = place - (rounded - splat(0x1.8p23F));
  Vec sum = coefficient(4);
  FERRULE_UNROLL for (int power = 3; power >= 0; --power) sum =
      hn::MulAdd(sum, distance, coefficient(power));
  return sum;
}
#else
// Past the fit's end it is below 4e-9.
FERRULE_INLINE Vec normal_tail(Vec t) {
  const Vec fit =
      polynomial(t, -2.44065696e-06F, 3.72393666e-05F, -0.000186180897F, -0.000118046011F,
                 0.00702214502F, -0.0524621293F, -0.459219174F, -1.15110416F, -1.0F);
  return hn::IfThenZeroElse(hn::Gt(t, splat(5.8F)), exp2(fit));
}
#endif

FERRULE_INLINE Vec gelu(Vec x) {
  const Vec tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(hn::Lt(x, splat(0)), tail, splat(1) - tail);
}

// tanh(log(1 + e)) is e (e + 2) / (e (e + 2) + 2).
FERRULE_INLINE Vec mish(Vec x) {
  const Vec e = exp(at_most(x, splat(20)));
  const Vec numerator = e * (e + splat(2));
  return x * (numerator / (numerator + splat(2)));
}

}  // namespace ferrule::cpu::FERRULE_ISA
