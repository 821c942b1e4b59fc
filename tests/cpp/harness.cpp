#include "harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/isa.h"
#include "core/platform/processor.h"
#include "core/text.h"
#include "ops/binary.h"
#include "ops/rearrange.h"
#include "ops/slice.h"
#include "ops/unary.h"

namespace ferrule::test {

int64_t Net::between(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random_);
}

bool Net::chance(double probability) { return std::bernoulli_distribution(probability)(random_); }

int64_t Net::channels() {
  return one_of<int64_t>({1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 50, 64, 65, 83});
}

Ints Net::permutation(size_t rank) {
  Ints axes = iota(rank);
  std::ranges::shuffle(axes, random_);
  return axes;
}

Tensor Net::random(const Shape& shape, float scale) {
  Tensor tensor(DType::Float32, shape);
  std::normal_distribution<float> draw(0, scale);
  for (float& value : tensor.values<float>()) value = draw(random_);
  return is_bf16 ? tensor.cast(DType::BFloat16).cast(DType::Float32) : tensor;
}

Value* Net::factor(Value* x) {
  return is_bf16 ? add(Cast{DType::Float32}, {add(Cast{DType::BFloat16}, {x})}) : x;
}

Value* Net::input(Tensor data) {
  const std::string name = text("x{}", feed.size());
  Value* value = graph.add_input(name, TensorType::of(data));
  feed[name] = std::move(data);
  return value;
}

Value* Net::input(const Shape& shape, float scale) {
  if (shape.empty() || chance(0.3)) return input(random(shape, scale));
  Ints order = permutation(shape.size());
  if (shape.size() > 2 && chance(0.6)) {
    order = iota(shape.size());
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  Shape stored = Layout::row_major(shape).permuted(order).shape;
  const int64_t axis = between(0, std::ssize(shape) - 1);
  const int64_t step = one_of({1, 1, 1, 2, -1});
  const int64_t margin = one_of({0, 0, 1, 3});
  const int64_t span = stored[axis] * std::abs(step);
  stored[axis] = span + margin;
  Value* whole = input(random(stored, scale));
  const Ints bounds = step > 0 ? Ints{margin, INT64_MAX} : Ints{span - 1, INT64_MIN};
  Value* part =
      add(Slice{}, {whole, ints({bounds[0]}), ints({bounds[1]}), ints({axis}), ints({step})});
  Ints back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int64_t>(i);
  return add(Transpose{back}, {part});
}

Value* Net::weights(const Shape& shape, float scale) {
  return chance(0.85) ? graph.constant(random(shape, scale)) : input(shape, scale);
}

Value* Net::activation(Value* x) {
  if (chance(0.2))
    return add(Clip{}, {x, chance(0.8) ? graph.scalar(-0.5, x) : nullptr, graph.scalar(1.5, x)});
  if (chance(0.15)) return add(Gelu{chance(0.5) ? Gelu::Tanh : Gelu::None}, {x});
  Unary op(one_of({Unary::Relu, Unary::Relu, Unary::LeakyRelu, Unary::Elu, Unary::Sigmoid,
                   Unary::HardSigmoid, Unary::HardSwish, Unary::Swish, Unary::Mish, Unary::Tanh,
                   Unary::Abs, Unary::Neg, Unary::Erf}));
  if (op.kind != Unary::Swish && chance(0.5)) op.alpha = 0.3F;
  return add(op, {x});
}

Value* Net::epilogue(Value* x, int64_t axis) {
  const Shape shape = x->type.shape();
  const auto plus_something = [&](Value* value) {
    Shape other = shape;
    for (int64_t& size : other) size = chance(0.8) ? size : 1;
    // An input proper, which is ready before the node that would absorb the sum.
    Value* addend = input(random(other));
    return add(Binary{Binary::Add}, chance(0.5) ? Values{value, addend} : Values{addend, value});
  };
  while (chance(0.35)) x = plus_something(x);
  if (chance(0.6)) x = activation(x);
  while (!shape.empty() && chance(0.2)) {
    Shape along(shape.size(), 1);
    if (const size_t i = normalize_axis(axis, shape.size()); chance(0.7)) along[i] = shape[i];
    x = add(Binary{one_of({Binary::Mul, Binary::Add})}, {x, graph.constant(random(along))});
  }
  if (chance(0.25)) x = plus_something(x);
  if (shape.empty() || chance(0.7)) return x;
  Shape neighbour = shape;
  neighbour[normalize_axis(axis, shape.size())] = between(1, 5);
  return add(Concat{axis}, {input(neighbour), x, input(neighbour)});
}

void Net::output(Value* value) { graph.add_output({text("y{}", graph.outputs().size()), value}); }

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return HUGE_VAL;
  const Doubles got = read_as<double>(actual);
  const Doubles want = read_as<double>(expected);
  double difference = 0;
  // The data is of order 1, so a result far below that has cancelled.
  double largest = 0.5;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(want[i]) && std::isfinite(got[i])) {
      difference = std::max(difference, std::fabs(got[i] - want[i]));
      largest = std::max(largest, std::fabs(want[i]));
    } else if (got[i] != want[i] && !(std::isnan(got[i]) && std::isnan(want[i]))) {
      return HUGE_VAL;
    }
  }
  return difference / largest;
}

bool same_bits(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.shape() == y.shape() && x.bytes() == y.bytes() &&
           std::memcmp(x.data(), y.data(), x.bytes()) == 0;
  });
}

std::set<std::string> check_against_reference(int seeds, const std::function<void(Net&)>& build,
                                              double tolerance, const std::string& precision) {
  std::set<std::string> kernels_used;
  const cpu::Kernels* best = &cpu::choose_kernels();
  for (int seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    Net net(seed);
    build(net);
    std::string description = text("seed {}", seed);
    for (const Node& node : net.graph.nodes())
      description += text("\n  {} -> {}", node, node.output()->type);
    SCOPED_TRACE(description);
    const Model model = net.model();
    const std::vector<Tensor> expected =
        Runtime(model, {.backend = "reference", .threads = 1}).infer(net.feed);
    for (const cpu::Kernels* kernels : cpu::usable_kernels()) {
      if (!may_use_isa(kernels->name)) continue;
      SCOPED_TRACE(kernels->name);
      setenv("FERRULE_ISA", kernels->name, 1);
      const Runtime serial(model, {.precision = precision, .threads = 1});
      const std::vector<Tensor> actual = serial.infer(net.feed);
      for (size_t i = 0; i < expected.size(); ++i)
        EXPECT_LE(relative_error(actual[i], expected[i]), tolerance);
      EXPECT_TRUE(same_bits(Runtime(model, {.precision = precision, .threads = 3}).infer(net.feed),
                            actual));
      if (kernels != best) continue;
      for (const LayerProfile& layer : serial.profile(net.feed)) kernels_used.insert(layer.kernel);
    }
    setenv("FERRULE_ISA", best->name, 1);
  }
  return kernels_used;
}

void check_in_bf16(int seeds, const std::function<void(Net&)>& build,
                   std::initializer_list<std::string> kernels, double tolerance) {
  const auto narrow = [&](Net& net) {
    net.is_bf16 = true;
    build(net);
  };
  const std::set<std::string> used = check_against_reference(seeds, narrow, tolerance);
  const bool has_bf16 = cpu::choose_kernels().bf16.gemm != nullptr;
  for (const std::string& kernel : kernels)
    EXPECT_TRUE(used.contains(has_bf16 ? kernel + "_bf16" : kernel)) << kernel;
}

void check_in_int16(int seeds, const std::function<void(Net&)>& build,
                    std::initializer_list<std::string> kernels, double tolerance) {
  const std::set<std::string> used = check_against_reference(seeds, build, tolerance, "int16");
  const std::string_view best = cpu::choose_kernels().name;
  const bool has_vnni = best.ends_with("vnni") || best.ends_with("bf16");
  for (const std::string& kernel : kernels)
    EXPECT_TRUE(!has_vnni || used.contains(kernel + "_int16")) << kernel;
}

void expect_tuned(const std::set<std::string>& used, std::initializer_list<const char*> kernels) {
  EXPECT_FALSE(used.contains("reference"));
  for (const char* kernel : kernels) EXPECT_TRUE(used.contains(kernel)) << kernel;
}

}  // namespace ferrule::test
