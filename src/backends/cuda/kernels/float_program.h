// A Map, translated for a kernel that computes in float32.
#pragma once

#include "backends/cuda/kernels/arguments.h"

namespace ferrule::cuda::kernels {

// Registers cannot be indexed at run time, so the machine has just three: a, b and c. Each step
// fills b. A function then replaces a. A result that is needed later is saved in shared memory.
struct FloatProgram {
  static constexpr uint8_t kUnsaved = 0xff;

  struct Step {
    // Where b comes from. `Parameters` fills b and c with alpha and beta, and `Result` copies a.
    enum Source : uint8_t { Input, Saved, Literal, Parameters, Result };
    // `ApplySwapped` exchanges a and b first.
    enum Action : uint8_t { SetA, SetC, Apply, ApplySwapped };

    Source source = Parameters;
    uint8_t index = 0;
    Action action = Apply;
    Function function = Function::Identity;
    DType dtype = DType::Float32;
    uint8_t save = kUnsaved;
    float alpha = 0;
    float beta = 0;
  };

  // Whether float32 carries every value of the chain, and the kernel has its functions.
  static bool suits(const Map& map);
  static FloatProgram of(const Map& map);

  int length = 0;
  // The most results that are saved at one time.
  int slots = 0;
  Step steps[3 * Map::kMaxInstructions + 2] = {};
};

// The commonest chains, which have a kernel of their own: activation(a, a + b or a * b).
struct ShortChain {
  // `is_found` is false for any other.
  static ShortChain of(const Map& map);

  bool is_found = false;
  // Inputs; b is -1 if there is none.
  int a = 0;
  int b = -1;
  bool multiplies = false;
  Activation activation{};
};

}  // namespace ferrule::cuda::kernels
