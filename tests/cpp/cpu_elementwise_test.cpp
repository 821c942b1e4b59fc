// Activations, arithmetic, reductions, norms and resizing against the reference.
#include <cmath>

#include "harness.h"
#include "ops/binary.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/ranking.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/softmax.h"
#include "ops/unary.h"

namespace ferrule::test {
namespace {

Shape random_shape(Net& net, int64_t least_rank = 0) {
  Shape shape(net.between(least_rank, 4));
  for (int64_t& size : shape) size = net.between(1, 6);
  if (!shape.empty())
    shape[net.between(0, std::ssize(shape) - 1)] = net.chance(0.05) ? 2500 : net.channels();
  return shape;
}

std::vector<Op> activations() {
  std::vector<Op> ops{Gelu{Gelu::None}, Gelu{Gelu::Tanh}};
  for (const Unary::Kind kind :
       {Unary::Relu,      Unary::LeakyRelu, Unary::Elu,        Unary::Sigmoid, Unary::HardSigmoid,
        Unary::HardSwish, Unary::Swish,     Unary::Mish,       Unary::Tanh,    Unary::Abs,
        Unary::Neg,       Unary::Sqrt,      Unary::Reciprocal, Unary::Exp,     Unary::Erf,
        Unary::Selu,      Unary::Softplus,  Unary::Softsign,   Unary::Log,     Unary::Sin,
        Unary::Cos,       Unary::Floor,     Unary::Ceil,       Unary::Round}) {
    ops.emplace_back(Unary(kind));
  }
  return ops;
}

// Each number is an output of its own, so that each is judged against its own size.
TEST(CpuElementwise, ActivationsFromTinyToHugeAndNaN) {
  const auto build = [](Net& net) {
    for (const float x : {0.0F, 1e-42F, 1e-30F, 1e-6F, 0.3F, 0.5F, 1.0F, 2.5F, 2.9F, 3.1F, 5.9F,
                          17.0F, 88.0F, 104.0F, 8191.0F, 1e6F, 3e38F, NAN}) {
      for (const float sign : {-1.0F, 1.0F}) {
        Value* input = net.input(Tensor::scalar(sign * x));
        for (const Op& op : activations()) net.output(net.add(op, {input}));
      }
    }
  };
  expect_tuned(check_against_reference(1, build, 1e-6), {"activation"});
}

TEST(CpuElementwise, ActivationsAcrossTheirRange) {
  const auto build = [](Net& net) {
    Value* x = net.input(random_shape(net), net.one_of({0.5F, 4.0F}));
    for (const Op& op : activations()) net.output(net.add(op, {x}));
  };
  expect_tuned(check_against_reference(30, build, 1e-6), {"activation"});
}

TEST(CpuElementwise, PowersOfEverySignAndOfNoNumber) {
  const auto build = [](Net& net) {
    Values bases{net.input(random_shape(net))};
    for (const float x : {0.0F, 1e-3F, 1.0F, 37.0F, HUGE_VALF, NAN}) {
      for (const float sign : {-1.0F, 1.0F}) bases.push_back(net.input(Tensor::scalar(sign * x)));
    }
    for (Value* x : bases) {
      for (const double exponent : {2.0, 3.0, 4.0, 5.0, -1.0, -2.0, -3.0, 0.5, -0.5, 1.5, 1 / 2.2})
        net.output(net.add(Binary{Binary::Pow}, {x, net.graph.scalar(exponent, x)}));
    }
  };
  expect_tuned(check_against_reference(5, build, 4e-6), {"activation"});
}

// They have no tuned kernel, but run in the order in which their data lie.
TEST(CpuElementwise, ComparisonsAndChoicesInAnyLayout) {
  const auto build = [](Net& net) {
    const Shape shape = random_shape(net);
    const auto operand = [&] {
      Shape own(shape.begin() + net.between(0, std::ssize(shape)) / 2, shape.end());
      for (int64_t& size : own) size = net.chance(0.7) ? size : 1;
      return net.input(net.chance(0.5) ? shape : own);
    };
    const Values compared{operand(), operand()};
    Value* holds = net.add(Binary{net.one_of({Binary::Less, Binary::GreaterOrEqual})}, compared);
    if (net.chance(0.3)) holds = net.add(Unary(Unary::Not), {holds});
    net.output(net.add(Where{}, {holds, operand(), operand()}));
  };
  check_against_reference(100, build, 0);
}

TEST(CpuElementwise, BroadcastArithmetic) {
  const auto build = [](Net& net) {
    const Shape shape = random_shape(net);
    const auto reduced = [&] {
      Shape other(shape.begin() + net.between(0, std::ssize(shape)) / 2, shape.end());
      for (int64_t& size : other) size = net.chance(0.6) ? size : 1;
      return other;
    };
    const Binary op{net.one_of({Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Max,
                                Binary::Min, Binary::PRelu})};
    Value* a = net.input(op.kind == Binary::PRelu || net.chance(0.6) ? shape : reduced());
    Value* b =
        net.chance(0.5) ? net.weights(reduced()) : net.input(net.chance(0.5) ? shape : reduced());
    net.output(net.epilogue(net.add(op, {a, b}), -1));
  };
  expect_tuned(check_against_reference(400, build), {"arithmetic"});
}

TEST(CpuElementwise, ChainsOfArithmetic) {
  const auto build = [](Net& net) {
    const Shape shape = random_shape(net, 1);
    Value* first = net.input(shape);
    Value* x = first;
    for (int64_t links = net.between(2, 6); links > 0; --links) {
      Shape reduced = shape;
      for (int64_t& size : reduced) size = net.chance(0.5) ? size : 1;
      Value* other = net.chance(0.2)   ? net.one_of({first, x})
                     : net.chance(0.5) ? net.weights(reduced)
                                       : net.input(net.chance(0.5) ? shape : reduced);
      const Binary op{net.one_of({Binary::Add, Binary::Sub, Binary::Mul, Binary::Max})};
      x = net.add(op, net.chance(0.5) ? Values{x, other} : Values{other, x});
      if (net.chance(0.3)) x = net.add(Unary(net.one_of({Unary::Relu, Unary::Neg})), {x});
      if (links == 1 || net.chance(0.1)) net.output(x);
    }
  };
  expect_tuned(check_against_reference(150, build), {"arithmetic"});
}

TEST(CpuElementwise, NaNSurvivesMaxima) {
  const auto build = [](Net& net) {
    Tensor data = net.random({1, net.channels(), 5, 6});
    data.values<float>()[net.between(0, data.size() - 1)] = NAN;
    Value* x = net.input(data);
    Value* other = net.input(data.shape());
    net.output(net.add(Binary{Binary::Max}, {x, other}));
    net.output(net.add(Binary{Binary::Min}, {other, x}));
    net.output(net.add(Pool{Pool::Max, false, {{3, 3}}}, {x}));
    net.output(net.add(Reduce{Reduce::Max}, {x, net.ints({net.between(1, 3)})}));
    net.output(net.add(Softmax{1}, {x}));
  };
  expect_tuned(check_against_reference(20, build), {"pool", "reduce"});
}

TEST(CpuReduce, ExtremesOfInfinities) {
  const auto build = [](Net& net) {
    for (const double infinity : {-HUGE_VAL, HUGE_VAL}) {
      Value* x = net.input(filled(DType::Float32, {3, net.channels()}, infinity));
      for (const Reduce::Kind kind : {Reduce::Max, Reduce::Min})
        net.output(net.add(Reduce{kind}, {x, net.ints({net.between(0, 1)})}));
    }
  };
  expect_tuned(check_against_reference(10, build, 0), {"reduce"});
}

TEST(CpuReduce, AnyAxes) {
  const auto build = [](Net& net) {
    const Shape shape = random_shape(net, 1);
    Ints axes = net.permutation(shape.size());
    axes.resize(net.between(0, std::ssize(shape)));
    const Reduce op{net.one_of({Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min, Reduce::L1,
                                Reduce::L2, Reduce::SumSquare}),
                    net.chance(0.5), net.chance(0.3)};
    Value* x = net.input(shape);
    net.output(net.add(op, {x, net.ints(axes)}));
  };
  expect_tuned(check_against_reference(300, build), {"reduce"});
}

TEST(CpuReduce, FindsExtremesAmongTiesAndNaN) {
  const auto build = [](Net& net) {
    const Shape shape = random_shape(net, 1);
    Tensor data = net.random(shape, 3);
    const double odd = net.one_of({0.0, 0.05});
    for (float& value : data.values<float>())
      value = net.chance(odd) ? net.one_of({NAN, HUGE_VALF, -HUGE_VALF}) : std::round(value);
    const ArgExtreme op{net.chance(0.5), net.between(-1, std::ssize(shape) - 1), net.chance(0.5),
                        net.chance(0.5)};
    net.output(net.add(op, {net.chance(0.7) ? net.input(data) : net.input(shape)}));
  };
  expect_tuned(check_against_reference(150, build, 0), {"arg_extreme"});
}

TEST(CpuElementwise, MishThatIsSpelledOut) {
  const auto build = [](Net& net) {
    Value* x = net.input(random_shape(net, 1), 8);
    Value* gate = net.add(Unary(Unary::Tanh), {net.add(Unary(Unary::Softplus), {x})});
    net.output(net.add(Binary{Binary::Mul}, net.chance(0.5) ? Values{x, gate} : Values{gate, x}));
  };
  expect_tuned(check_against_reference(10, build), {"activation"});
}

// A large mean beside a small spread is what sums of squares, and plain float sums, get wrong.
TEST(CpuReduce, LongSumsKeepTheirDigits) {
  const auto build = [](Net& net) {
    Tensor data = net.random({1, 2, 500, 500});
    for (float& value : data.values<float>()) value += 100;
    Value* x = net.input(data);
    Value* ones = net.graph.constant(filled(DType::Float32, {2}, 1));
    net.output(net.add(Pool{Pool::Average, true}, {x}));
    net.output(net.add(GroupNorm{}, {x, ones, ones}));
  };
  expect_tuned(check_against_reference(1, build, 1e-5), {"reduce", "group_norm"});
}

TEST(CpuNorm, Softmax) {
  const auto build = [](Net& net) {
    const Shape shape = random_shape(net, 1);
    const Softmax op{net.between(-std::ssize(shape), std::ssize(shape) - 1), net.chance(0.3)};
    net.output(net.epilogue(net.add(op, {net.input(shape, net.one_of({1.0F, 60.0F}))}), op.axis));
  };
  expect_tuned(check_against_reference(150, build), {"softmax"});
}

TEST(CpuNorm, Layer) {
  const auto build = [](Net& net) {
    const Shape shape = random_shape(net, 1);
    const int64_t axis = net.between(0, std::ssize(shape) - 1);
    const Shape row(shape.begin() + axis, shape.end());
    const Values inputs{net.input(shape), net.weights(row),
                        net.chance(0.7) ? net.weights(row) : nullptr};
    net.output(net.epilogue(net.add(LayerNorm{axis, 0.01F}, inputs), -1));
  };
  expect_tuned(check_against_reference(100, build), {"layer_norm"});
}

TEST(CpuNorm, GroupInstanceAndBatch) {
  const auto build = [](Net& net) {
    Shape shape = random_shape(net, 2);
    const int64_t groups = net.between(1, 4);
    shape[1] *= groups;
    const Shape list{shape[1]};
    Value* x = net.input(shape);
    const GroupNorm op{net.chance(0.5) ? std::optional(groups) : std::nullopt, 0.01F};
    net.output(net.epilogue(net.add(op, {x, net.weights(list), net.weights(list)}), 1));
    Values inputs{x};
    for (int i = 0; i < 3; ++i) inputs.push_back(net.graph.constant(net.random(list)));
    inputs.push_back(net.graph.constant(compute(Unary(Unary::Exp), {net.random(list)})));
    net.output(net.epilogue(net.add(BatchNorm{0.01F}, inputs), 1));
  };
  expect_tuned(check_against_reference(100, build), {"group_norm", "batch_norm"});
}

TEST(CpuResize, EveryModeUpAndDown) {
  const auto build = [](Net& net) {
    const Resize op{.mode = net.one_of({Resize::Nearest, Resize::Linear, Resize::Cubic}),
                    .coordinates = net.one_of({Resize::HalfPixel, Resize::PytorchHalfPixel,
                                               Resize::AlignCorners, Resize::Asymmetric}),
                    .rounding = net.one_of({Resize::RoundPreferFloor, Resize::Floor, Resize::Ceil}),
                    .antialias = net.chance(0.3),
                    .exclude_outside = net.chance(0.2)};
    Shape from{net.between(1, 2), net.channels()};
    Shape to = from;
    for (int64_t rank = net.one_of({1, 2, 2, 2, 3}), i = 0; i < rank; ++i) {
      from.push_back(net.between(1, rank == 3 ? 5 : 12));
      to.push_back(net.between(1, rank == 3 ? 9 : 25));
    }
    if (net.chance(0.2)) {
      std::swap(from[1], from.back());
      std::swap(to[1], to.back());
    }
    Value* x = net.input(from);
    net.output(net.epilogue(net.add(op, {x, nullptr, nullptr, net.ints(to)}), 1));
  };
  expect_tuned(check_against_reference(200, build), {"resize"});
}

}  // namespace
}  // namespace ferrule::test
