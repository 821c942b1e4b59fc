// The kernels whose threads work together, on the simulator, against the reference operators.
#include <cmath>

#include "ops/binary.h"
#include "ops/nms.h"
#include "ops/norm.h"
#include "ops/ranking.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/unary.h"
#include "trial.h"

namespace ferrule::test {
namespace {

using namespace cuda;
using enum DType;

// On either side of a team within a warp, a warp and a block.
int64_t line_length(Trial& t) {
  return t.is_tidy ? 8 * t.one_of({1, 3, 17, 32, 33, 96, 513})
                   : t.one_of({1, 2, 7, 33, 197, 300, 4100});
}

Tensor plus(const Tensor& a, const Tensor& b) { return compute(Binary{Binary::Add}, {a, b}); }

TEST(CudaNorm, LayerNormWithAResidual) {
  for_seeds(150, [](Trial& t) {
    Shape shape{t.between(1, 3), t.between(1, 3), line_length(t)};
    // Many rows give each thread several vectors.
    if (t.chance(0.06)) shape = t.one_of<Shape>({{1, 5471, 96}, {3, 229, 768}, {1, 331, 1600}});
    const Given x = t.real(shape);
    const Given residual = t.real({t.one_of<int64_t>({1, shape[0]}), shape[1], shape[2]});
    const Given scale = t.real({shape[2]});
    const Given bias = t.real({shape[2]});
    NormalizeRows norm{.x = x.array, .y = t.real_room(shape), .epsilon = 1e-3F};
    std::vector<Tensor> in{x.values, Tensor::scalar(1.0F)};
    if (t.chance(0.5)) norm.residual = residual.array, in[0] = plus(x.values, residual.values);
    if (t.chance(0.5)) norm.sum = t.chance(0.5) ? x.array : t.real_room(shape);
    if (t.chance(0.8)) norm.scale = scale.array, in[1] = scale.values;
    if (t.chance(0.8)) norm.bias = bias.array, in.push_back(bias.values);
    t.run(norm);
    Trial::expect(norm.y, Op(LayerNorm{.epsilon = norm.epsilon}).run(in)[0], 1e-5);
    if (norm.sum) Trial::expect(norm.sum, in[0]);
  });
}

TEST(CudaNorm, GroupNormEvenFarFromZero) {
  for_seeds(80, [](Trial& t) {
    const int64_t groups = t.one_of({1, 2, 8});
    const Shape shape{t.between(1, 2), groups * t.one_of({1, 3, 4, 8}),
                      t.one_of({2, 49, 131, 700})};
    const bool is_far = t.usual_type == Float32 && shape[2] > 2;
    const Given x =
        t.real(plus(t.random(shape), Tensor::scalar(is_far ? 100.0F : 0.0F)), t.one_of({1, 1, 2}));
    const Given scale = t.real({shape[1]});
    const Given bias = t.real({shape[1]});
    NormalizeGroups norm{x.array, scale.array, bias.array, t.real_room(shape, 1),
                         {},      groups,      1e-2F,      t.some_activation()};
    norm.scratch = t.scratch(norm.scratch_bytes());
    t.run(norm);
    const Tensor expected =
        compute(GroupNorm{groups, norm.epsilon}, {x.values, scale.values, bias.values});
    Trial::expect(norm.y, Trial::activated(norm.activation, expected), is_far ? 2e-4 : 1e-5);
  });
}

TEST(CudaSoftmax, AlongAnyAxis) {
  for_seeds(120, [](Trial& t) {
    Shape shape = t.some_shape(3, 3);
    const auto axis = static_cast<int>(t.between(0, 2));
    shape[axis] = line_length(t);
    if (t.chance(0.04)) shape = {3, 130, 130};
    const Tensor drawn = t.random(shape, 5);
    const Given x = t.real(shape[axis] < 30 ? t.spoiled(drawn) : drawn, t.one_of({axis, 2}));
    const SoftmaxLines softmax{x.array, t.chance(0.3) ? x.array : t.real_room(shape, axis), axis,
                               t.chance(0.3), t.one_of({1.0F, 0.3F, -8.0F})};
    t.run(softmax);
    const Tensor scaled = compute(Binary{Binary::Mul}, {x.values, Tensor::scalar(softmax.scale)});
    Trial::expect(softmax.y, compute(Softmax{axis, softmax.log}, {scaled}), 1e-5,
                  softmax.log ? 1 : 1e-6);
  });
}

void run_reduction(Trial& t, Reduction reduction) {
  reduction.scratch = t.scratch(reduction.scratch_bytes());
  t.run(reduction);
}

TEST(CudaReduce, EveryKindOfRealNumbers) {
  for_seeds(400, [](Trial& t) {
    const auto kind = static_cast<Reduce::Kind>(t.between(0, Reduce::LogSumExp));
    Shape shape = t.some_shape(4, 3);
    shape[1] = t.width();
    if (kind != Reduce::Prod) shape[2] = t.chance(0.1) ? 2100 : t.one_of({0, 1, 7, 49});
    Ints axes = t.permutation(4);
    axes.resize(t.between(0, 4));
    if (t.chance(0.3)) axes = {2, 3};
    Tensor drawn = t.random(shape, kind == Reduce::Prod ? 0.01F : 1);
    if (kind == Reduce::Prod) drawn = plus(drawn, Tensor::scalar(1.0F));
    if (kind == Reduce::LogSum) drawn = compute(Unary(Unary::Abs), {drawn});
    const Given x = t.real(t.chance(0.2) ? t.spoiled(drawn) : drawn, 1);
    const Tensor expected = compute(Reduce{kind, true, true}, {x.values, int_list(axes)});
    const Array y = t.real_room(expected.shape(), 1);
    run_reduction(t, {x.array, y, {}, static_cast<Reduction::Kind>(kind)});
    const double terms =
        static_cast<double>(drawn.size() + 1) / static_cast<double>(expected.size() + 1);
    Trial::expect(y, expected, 1e-5, kind == Reduce::Sum ? std::sqrt(terms) : 1);
  });
}

TEST(CudaReduce, IntegersAndDoubles) {
  for_seeds(300, [](Trial& t) {
    const DType dtype = t.one_of({Float64, Bool, Int8, UInt8, Int32, Int64, UInt64});
    const auto kind = dtype == Bool
                          ? t.one_of({Reduce::Max, Reduce::Min})
                          : static_cast<Reduce::Kind>(t.between(
                                0, dtype == Float64 ? Reduce::LogSumExp : Reduce::SumSquare));
    const Shape shape{2, is_float(dtype) ? 6 : t.one_of({0, 5, 70, 2100}), 3};
    const Tensor x = kind == Reduce::L2
                         ? t.any(Int8, shape).cast(Float32).cast(dtype == Float64 ? dtype : Int32)
                         : t.any(dtype, shape);
    const Tensor expected = compute(Reduce{kind}, {x, int_list({1})});
    const Array y = t.room(x.dtype(), expected.shape());
    run_reduction(t, {t.place(x), y, {}, static_cast<Reduction::Kind>(kind)});
    Trial::expect(y, expected, 1e-11);
  });
}

TEST(CudaReduce, PositionsOfExtremes) {
  for_seeds(200, [](Trial& t) {
    const ArgExtreme op{t.chance(0.5), t.between(0, 2), true, t.chance(0.5)};
    Shape shape = t.some_shape(3, 3);
    shape[op.axis] = t.one_of({1, 5, 21, 300, 2100});
    const Tensor x = t.any(t.one_of({Float32, Float16, Float64, Int8, Int64, UInt64}), shape);
    const Tensor expected = compute(op, {x});
    const Array y = t.room(Int64, expected.shape());
    run_reduction(t, {t.place(x),
                      y,
                      {},
                      op.greatest ? Reduction::ArgMax : Reduction::ArgMin,
                      op.select_last_index});
    Trial::expect(y, expected);
  });
}

TEST(CudaTopK, OrdersTiesAndNaNsAsTheReference) {
  for_seeds(120, [](Trial& t) {
    const TopK op{t.between(0, 1), t.chance(0.6)};
    Shape shape = t.some_shape(2, 2);
    const int64_t length = shape[op.axis] = t.chance(0.08) ? 5000 : t.one_of({1, 2, 9, 100, 700});
    const int64_t k =
        t.one_of<int64_t>({1, t.between(1, length), std::max<int64_t>(length - 1, 1), length});
    const Tensor x = t.any(
        t.one_of({Float32, Float32, Float16, BFloat16, Int8, UInt8, Int16, Int32, UInt32}), shape);
    const std::vector<Tensor> expected = Op(op).run(std::vector{x, int_list({k})}, 2);
    SelectTop top{t.place(x),
                  t.room(x.dtype(), expected[0].shape()),
                  t.room(Int64, expected[0].shape()),
                  {},
                  static_cast<int>(op.axis),
                  k,
                  op.largest};
    top.scratch = t.scratch(top.scratch_bytes());
    if (t.chance(0.2)) (t.chance(0.5) ? top.values : top.indices) = {};
    t.run(top);
    if (top.values) Trial::expect(top.values, expected[0]);
    if (top.indices) Trial::expect(top.indices, expected[1]);
  });
}

// Coarse types put many overlaps right on the threshold, and make many scores equal.
TEST(CudaNms, KeepsTheSameBoxesAsTheReference) {
  for_seeds(80, [](Trial& t) {
    const int64_t count = t.chance(0.05) ? 4500 : t.one_of({0, 1, 9, 100, 600});
    const int64_t images = count > 600 ? 1 : t.between(1, 2);
    Tensor corners = t.random({images, count, 4}, 2);
    if (t.chance(0.5)) corners = compute(Unary(Unary::Round), {corners});
    const Given boxes = t.real(t.spoiled(corners));
    const Given scores = t.real(t.spoiled(t.random({images, t.between(1, 3), count})));
    Suppress nms{boxes.array,
                 scores.array,
                 {},
                 t.dense_room(Int64, {1}),
                 {},
                 t.one_of({0, 3, 40, 300}),
                 t.one_of({0.0F, 0.25F, 0.5F, 1.0F}),
                 t.chance(0.5),
                 t.one_of({-1.0F, 1.0F}),
                 t.chance(0.3)};
    nms.rows = t.dense_room(Int64, {images * scores.array.shape[1] * nms.kept(), 3});
    nms.scratch = t.scratch(nms.scratch_bytes());
    t.run(nms);
    Ints rows = read_as<int64_t>(
        compute(NonMaxSuppression{nms.center_point_box},
                {boxes.values, scores.values, int_list({nms.most}), Tensor::scalar(nms.overlap),
                 nms.has_least_score ? Tensor::scalar(nms.least_score) : Tensor()}));
    Trial::expect(nms.count, int_list({std::ssize(rows) / 3}));
    rows.resize(nms.rows.size());
    Trial::expect(nms.rows, int_list(rows));
  });
}

}  // namespace
}  // namespace ferrule::test
