// Reductions, and the normalisations that are built on them.
#include "backends/cpu/kernels/functions.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Long sums are taken in batches of this many terms, so that no term meets a total so large that
// its digits are lost.
constexpr int64_t kBatch = 128;

struct Sum {
  static constexpr float kStart = 0;
  static FERRULE_INLINE Vec join(Vec a, Vec b) { return a + b; }
};
struct Max {
  static constexpr float kStart = -__builtin_inff();
  static FERRULE_INLINE Vec join(Vec a, Vec b) { return greater_of(a, b); }
};
struct Min {
  static constexpr float kStart = __builtin_inff();
  static FERRULE_INLINE Vec join(Vec a, Vec b) { return lesser_of(a, b); }
};

// Joins term(0), ..., term(count - 1).
template <class Kind, class Term>
FERRULE_INLINE Vec fold(int64_t count, const Term& term) {
  if (count == 0) return splat(Kind::kStart);
  const auto batch = [&](int64_t first) FERRULE_LAMBDA {
    Vec total = term(first);
    for (int64_t i = first + 1; i < least(count, first + kBatch); ++i)
      total = Kind::join(total, term(i));
    return total;
  };
  Vec total = batch(0);
  for (int64_t first = kBatch; first < count; first += kBatch)
    total = Kind::join(total, batch(first));
  return total;
}

// Joins term(column, coverage) along a row and across the lanes. Every lane has the result.
template <class Kind, class Term>
FERRULE_INLINE Vec fold_row(int64_t columns, const Term& term) {
  Vec total = fold<Kind>(columns / kLanes,
                         [&](int64_t i) FERRULE_LAMBDA { return term(i * kLanes, Whole{}); });
  if (const Partial rest{columns % kLanes}; rest.lanes > 0) {
    total =
        Kind::join(total, covered_or(term(columns - rest.lanes, rest), splat(Kind::kStart), rest));
  }
  if constexpr (Kind::kStart == 0) return hn::SumOfLanes(kTag, total);
  if (!hn::AllTrue(kTag, hn::Eq(total, total))) return splat(__builtin_nanf(""));
  return Kind::kStart < 0 ? hn::MaxOfLanes(kTag, total) : hn::MinOfLanes(kTag, total);
}

template <class Kind>
void down_columns(Rows x, int64_t rows, int64_t columns, float factor, float* y) {
  for_each_vector(columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
    const Vec total = fold<Kind>(
        rows, [&](int64_t r) FERRULE_LAMBDA { return load(x.data + r * x.pitch + c, part); });
    store(total * splat(factor), y + c, part);
  });
}

template <class Kind>
void along_rows(Rows x, int64_t rows, int64_t columns, float factor, float* y) {
  for (int64_t r = 0; r < rows; ++r) {
    const float* row = x.data + r * x.pitch;
    y[r] = factor * hn::GetLane(fold_row<Kind>(columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
             return load(row + c, part);
           }));
  }
}

}  // namespace

void reduce_columns(Reduction kind, Rows x, int64_t rows, int64_t columns, float factor, float* y) {
  if (kind == Reduction::Sum) return down_columns<Sum>(x, rows, columns, factor, y);
  if (kind == Reduction::Max) return down_columns<Max>(x, rows, columns, factor, y);
  down_columns<Min>(x, rows, columns, factor, y);
}

void reduce_rows(Reduction kind, Rows x, int64_t rows, int64_t columns, float factor, float* y) {
  if (kind == Reduction::Sum) return along_rows<Sum>(x, rows, columns, factor, y);
  if (kind == Reduction::Max) return along_rows<Max>(x, rows, columns, factor, y);
  along_rows<Min>(x, rows, columns, factor, y);
}

void spread(Rows x, int64_t rows, int64_t columns, const float* centre, float* y) {
  for_each_vector(columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
    const Vec mean = load(centre + c, part);
    const auto square = [&](int64_t r) FERRULE_LAMBDA {
      const Vec deviation = load(x.data + r * x.pitch + c, part) - mean;
      return deviation * deviation;
    };
    store(fold<Sum>(rows, square), y + c, part);
  });
}

// Each pass over a row ends in a long wait, so several rows go through it side by side; the last
// may stand for several. A NaN need not reach the maximum: it reaches every result through the
// total.
void softmax(const SoftmaxRows& block) {
  constexpr int kTogether = 4;
  const SoftmaxRows s = block;
  for (int64_t first = 0; first < s.rows; first += kTogether) {
    const float* x[kTogether];
    const float* mask[kTogether];
    float* y[kTogether];
    Vec tops[kTogether];
    Vec totals[kTogether];
    const auto for_each_row = [](const auto& body) FERRULE_LAMBDA {
      FERRULE_UNROLL for (int r = 0; r < kTogether; ++r) body(r);
    };
    for_each_row([&](int r) FERRULE_LAMBDA {
      const int64_t row = least(first + r, s.rows - 1);
      x[r] = s.x.from(row, 0).data;
      mask[r] = s.mask.from(row, 0).data;
      y[r] = s.y.from(row, 0).data;
      tops[r] = splat(Max::kStart);
      totals[r] = splat(0);
    });
    const auto logit = [&](int r, int64_t c, auto part) FERRULE_LAMBDA {
      return hn::MulAdd(load(x[r] + c, part), splat(s.scale),
                        s.mask.data != nullptr ? load(mask[r] + c, part) : splat(0));
    };
    for_each_vector(s.columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
      for_each_row([&](int r) FERRULE_LAMBDA {
        tops[r] = hn::Max(tops[r], covered_or(logit(r, c, part), tops[r], part));
      });
    });
    for_each_row([&](int r) FERRULE_LAMBDA { tops[r] = hn::MaxOfLanes(kTag, tops[r]); });
    // All of a vector's rows are read before any is written, since y may be x.
    Vec values[kTogether];
    const auto write = [&](int64_t c, auto part) FERRULE_LAMBDA {
      for_each_row([&](int r) FERRULE_LAMBDA { store(values[r], y[r] + c, part); });
    };
    for (int64_t start = 0; start < s.columns; start += kBatch * kLanes) {
      Vec sums[kTogether];
      for_each_row([&](int r) FERRULE_LAMBDA { sums[r] = splat(0); });
      for_each_vector(
          least(kBatch * kLanes, s.columns - start), [&](int64_t c, auto part) FERRULE_LAMBDA {
            for_each_row([&](int r) FERRULE_LAMBDA {
              const Vec shifted = covered_or(logit(r, start + c, part) - tops[r], splat(0), part);
              const Vec weight = exp2(shifted * splat(1.44269504F));
              sums[r] = sums[r] + covered_or(weight, splat(0), part);
              values[r] = s.log ? shifted : weight;
            });
            write(start + c, part);
          });
      for_each_row([&](int r) FERRULE_LAMBDA { totals[r] = totals[r] + sums[r]; });
    }
    for_each_row([&](int r) FERRULE_LAMBDA {
      const Vec total = hn::SumOfLanes(kTag, totals[r]);
      totals[r] = s.log ? splat(__builtin_logf(hn::GetLane(total))) : splat(1) / total;
    });
    for_each_vector(s.columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
      for_each_row([&](int r) FERRULE_LAMBDA {
        const Vec value = load(y[r] + c, part);
        values[r] = s.log ? value - totals[r] : value * totals[r];
      });
      write(c, part);
    });
  }
}

void layer_norm(Rows x, const float* factor, const float* offset, float epsilon, Rows y,
                int64_t rows, int64_t columns) {
  const Vec count = splat(static_cast<float>(columns));
  for (int64_t r = 0; r < rows; ++r) {
    const float* in = x.data + r * x.pitch;
    const Vec mean = fold_row<Sum>(columns, [&](int64_t c, auto part)
                                                FERRULE_LAMBDA { return load(in + c, part); }) /
                     count;
    const Vec squares = fold_row<Sum>(columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
      const Vec deviation = load(in + c, part) - mean;
      return deviation * deviation;
    });
    const Vec inverse = splat(1) / hn::Sqrt(squares / count + splat(epsilon));
    for_each_vector(columns, [&](int64_t c, auto part) FERRULE_LAMBDA {
      store(hn::MulAdd((load(in + c, part) - mean) * inverse, load(factor + c, part),
                       offset != nullptr ? load(offset + c, part) : splat(0)),
            y.data + r * y.pitch + c, part);
    });
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
