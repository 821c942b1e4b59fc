// Matrix products and attention against the reference.
#include <cmath>

#include "backends/cpu/isa.h"
#include "harness.h"
#include "ops/matmul.h"
#include "ops/recurrent.h"

namespace ferrule::test {
namespace {

// Some of the leading axes, of which some are 1, and then a matrix.
Shape broadcastable(Net& net, const Shape& batch, int64_t rows, int64_t columns) {
  Shape shape(batch.begin() + (net.chance(0.7) ? 0 : net.between(0, std::ssize(batch))),
              batch.end());
  for (int64_t& size : shape) size = net.chance(0.8) ? size : 1;
  shape.insert(shape.end(), {rows, columns});
  return shape;
}

Shape random_batch(Net& net) {
  Shape batch(net.between(0, 2));
  for (int64_t& size : batch) size = net.between(1, 3);
  return batch;
}

float unit_scale(int64_t depth) { return 1 / std::sqrt(static_cast<float>(depth)); }

TEST(CpuMatMul, Broadcasting) {
  const auto build = [](Net& net) {
    const Shape batch = random_batch(net);
    const int64_t depth = net.chance(0.1) ? net.one_of({700, 1301}) : net.channels();
    const int64_t rows = net.one_of({1, 2, 5, 6, 7, 13, 49, 101});
    Value* a = net.input(broadcastable(net, batch, rows, depth));
    const Shape right =
        broadcastable(net, net.chance(0.5) ? batch : Shape{}, depth, net.channels());
    Value* b = net.chance(0.5) ? net.weights(right, unit_scale(depth))
                               : net.input(right, unit_scale(depth));
    net.output(net.epilogue(net.add(MatMul{}, {net.factor(a), net.factor(b)}), -1));
  };
  expect_tuned(check_against_reference(200, build), {"matmul", "pack"});
  check_in_bf16(80, build, {"matmul"});
}

TEST(CpuMatMul, Gemm) {
  const auto build = [](Net& net) {
    const Gemm op{.alpha = net.one_of({1.0F, 1.0F, -0.5F}),
                  .beta = net.one_of({1.0F, 1.0F, 0.0F, 3.0F}),
                  .transpose_a = net.chance(0.3),
                  .transpose_b = net.chance(0.5)};
    const int64_t rows = net.between(1, 20);
    const int64_t depth = net.channels();
    const int64_t columns = net.channels();
    Value* a = net.input(op.transpose_a ? Shape{depth, rows} : Shape{rows, depth});
    Value* b = net.weights(op.transpose_b ? Shape{columns, depth} : Shape{depth, columns},
                           unit_scale(depth));
    const Shape addend =
        net.one_of<Shape>({{columns}, {1, columns}, {rows, 1}, {rows, columns}, {}});
    Value* c = net.chance(0.8) ? net.weights(addend) : nullptr;
    net.output(net.epilogue(net.add(op, {net.factor(a), net.factor(b), c}), -1));
  };
  expect_tuned(check_against_reference(100, build), {"matmul"});
  check_in_bf16(30, build, {"matmul"});
}

TEST(CpuMatMul, Vectors) {
  const auto build = [](Net& net) {
    const int64_t depth = net.channels();
    const int64_t vectors = net.between(0, 2);
    const Shape a = vectors != 0 ? Shape{depth} : broadcastable(net, random_batch(net), 7, depth);
    const Shape b = vectors != 1 ? Shape{depth} : broadcastable(net, random_batch(net), depth, 5);
    net.output(net.add(MatMul{}, {net.input(a), net.weights(b, unit_scale(depth))}));
  };
  expect_tuned(check_against_reference(30, build), {"matmul"});
}

TEST(CpuMatMul, Recurrent) {
  const auto build = [](Net& net) {
    Recurrent op{
        .kind = net.one_of({Recurrent::Rnn, Recurrent::Gru, Recurrent::Lstm}),
        .direction = net.one_of({Recurrent::Forward, Recurrent::Reverse, Recurrent::Bidirectional}),
        .clip = net.chance(0.2) ? std::optional(0.7F) : std::nullopt,
        .batch_first = net.chance(0.3)};
    op.linear_before_reset = op.kind == Recurrent::Gru && net.chance(0.5);
    const int64_t passes = op.directions();
    for (int64_t i = net.chance(0.2) ? passes * op.functions() : 0; i > 0; --i)
      op.activations.emplace_back(net.one_of({"Sigmoid", "Tanh", "Relu"}));
    const int64_t steps = net.between(1, 7);
    const int64_t batch = net.chance(0.05) ? 101 : net.between(1, 5);
    const int64_t features = net.channels();
    const int64_t size = net.channels();
    const int64_t gates = op.gates() * size;
    Ints lengths(batch);
    for (int64_t& length : lengths) length = net.between(0, steps);
    const auto state = [&](bool is_there) {
      const Shape shape = op.batch_first ? Shape{batch, passes, size} : Shape{passes, batch, size};
      return is_there && net.chance(0.5) ? net.input(shape, 1) : nullptr;
    };
    Values inputs{
        net.input(op.batch_first ? Shape{batch, steps, features} : Shape{steps, batch, features},
                  1),
        net.weights({passes, gates, features}, unit_scale(features)),
        net.weights({passes, gates, size}, unit_scale(size) / 2),
        net.chance(0.7) ? net.weights({passes, 2 * gates}, 0.5F) : nullptr,
        net.chance(0.4) ? net.input(int_list(lengths).cast(DType::Int32)) : nullptr,
        state(true)};
    if (Value* memory = state(op.kind == Recurrent::Lstm)) inputs.push_back(memory);
    const size_t outputs = net.between(1, op.kind == Recurrent::Lstm ? 3 : 2);
    for (Value* output : net.graph.add_node(op, inputs, outputs).outputs) net.output(output);
  };
  expect_tuned(check_against_reference(150, build), {"recurrent"});
}

TEST(CpuMatMul, Attention) {
  const auto build = [](Net& net) {
    const Shape batch = random_batch(net);
    const int64_t rows = net.one_of({1, 7, 49, 110});
    const int64_t length = net.chance(0.1) ? 600 : net.channels();
    const int64_t depth = net.one_of({1, 8, 21, 64});
    Values inputs{net.input(broadcastable(net, batch, rows, depth)),
                  net.input(broadcastable(net, batch, length, depth), 1),
                  net.input(broadcastable(net, batch, length, net.one_of({1, 16, 70})))};
    for (Value*& input : inputs) input = net.factor(input);
    if (net.chance(0.5)) {
      const int64_t mask_rows = net.chance(0.7) ? rows : 1;
      inputs.push_back(
          net.weights(broadcastable(net, batch, mask_rows, net.chance(0.9) ? length : 1)));
    }
    net.output(net.epilogue(net.add(MultiHeadAttention{unit_scale(depth)}, inputs), -1));
  };
  expect_tuned(check_against_reference(100, build), {"attention"});
  // The softmax's results are rounded too, each by up to 2^-8 of itself.
  check_in_bf16(40, build, {"attention"}, 0x1p-7);
}

// A product with the identity shows what the left factor became.
TEST(CpuMatMul, RoundsToTheNearestBf16) {
  if (cpu::choose_kernels().bf16.gemm == nullptr) GTEST_SKIP() << "no BF16 here";
  constexpr int64_t kSize = 37;
  Net net(0);
  Tensor identity = Tensor::zeros(DType::Float32, {kSize, kSize});
  for (int64_t i = 0; i < kSize; ++i) identity.values<float>()[i * (kSize + 1)] = 1;
  Tensor x = net.random({9, kSize});
  // Ties, to either side.
  std::ranges::copy(Floats{1 + 0x1p-8F, 1 + 0x3p-8F}, x.values<float>().begin());
  net.output(net.add(MatMul{}, {net.input(x), net.graph.constant(identity)}));
  const auto result = [&](const char* backend, const char* precision) {
    return Runtime(net.model(), {.backend = backend, .precision = precision}).infer(net.feed);
  };
  EXPECT_TRUE(same_bits(result("cpu", "bf16"), result("reference", "bf16")));
  EXPECT_TRUE(same_bits(result("cpu", ""), {x}));
}

}  // namespace
}  // namespace ferrule::test
