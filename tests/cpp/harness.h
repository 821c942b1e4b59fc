// Seeded random networks, and their judgement against the reference backend.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <set>

#include "ferrule/runtime.h"
#include "ir/graph.h"

namespace ferrule::test {

// A graph under construction, with data for its inputs.
class Net {
 public:
  explicit Net(unsigned seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high);
  bool chance(double probability);
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }
  // A count on either side of some vector or panel width, for each instruction set.
  int64_t channels();
  Ints permutation(size_t rank);
  // From a normal distribution; numbers of bfloat16 if `is_bf16`.
  Tensor random(const Shape& shape, float scale = 1);

  Value* input(Tensor data);
  // Random data that arrives row-major, transposed, or as a slice of a larger input.
  Value* input(const Shape& shape, float scale = 2);
  // Mostly a constant, and now and then an input.
  Value* weights(const Shape& shape, float scale = 1);
  Value* ints(const Ints& values) { return graph.ints(values); }
  Value* add(Op op, Values inputs) { return graph.add(std::move(op), std::move(inputs)); }

  // A factor of a GEMM. If `is_bf16` it goes to that type and back, as in a widened graph.
  Value* factor(Value* x);

  // Any activation that the cpu backend has a kernel for.
  Value* activation(Value* x);
  // Some of what an epilogue can absorb: addends, an activation, scales and shifts, and a Concat
  // along `axis`.
  Value* epilogue(Value* x, int64_t axis);

  void output(Value* value);
  Model model() const { return Model(std::make_shared<const Graph>(graph.clone())); }

  Graph graph;
  NamedTensors feed;
  bool is_bf16 = false;

 private:
  std::mt19937 random_;
};

// The largest difference as a share of the largest expected value; infinite if they differ in type,
// in shape, or in where they are not finite.
double relative_error(const Tensor& actual, const Tensor& expected);
bool same_bits(const std::vector<Tensor>& a, const std::vector<Tensor>& b);

// Builds a net for each seed, and expects `cpu` to agree with `reference` on every instruction set
// that FERRULE_ISA allows, with the same bits on one thread and on three. Returns the kernels used.
std::set<std::string> check_against_reference(int seeds, const std::function<void(Net&)>& build,
                                              double tolerance = 2e-5,
                                              const std::string& precision = {});

// The same for nets in bfloat16. Their numbers need no rounding, so the tolerance stays tight. The
// kernels are expected with "_bf16" where the processor has such.
void check_in_bf16(int seeds, const std::function<void(Net&)>& build,
                   std::initializer_list<std::string> kernels, double tolerance = 2e-5);

// The same in int16, for nets whose data is of order 1. The kernels are expected with "_int16"
// where the processor has VNNI.
void check_in_int16(int seeds, const std::function<void(Net&)>& build,
                    std::initializer_list<std::string> kernels, double tolerance = 2e-3);

// Expects that these kernels ran, and no reference kernel.
void expect_tuned(const std::set<std::string>& used, std::initializer_list<const char*> kernels);

}  // namespace ferrule::test
