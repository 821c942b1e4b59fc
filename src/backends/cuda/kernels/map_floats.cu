// Element-wise chains in float32, eight elements to a thread where the layouts allow.
#include "backends/cuda/kernels/float_program.h"
#include "backends/cuda/kernels/launchers.h"
#include "backends/cuda/kernels/support/formulas.cuh"

namespace ferrule::cuda::kernels {
namespace {

struct ShortChainJob {
  int64_t count;
  Operand a, b, y;
  bool multiplies;
  Activation activation;
};

FERRULE_DEVICE void join(const ShortChainJob& job, Lanes<kLanes>& a, const Lanes<kLanes>& b) {
  if (job.multiplies) {
    FERRULE_EACH(i, kLanes) a[i] *= b[i];
  } else {
    FERRULE_EACH(i, kLanes) a[i] += b[i];
  }
}

// Both loads are under way before either is needed.
__global__ void __launch_bounds__(kThreads)
    run_short_chain(const __grid_constant__ ShortChainJob job) {
  const int64_t number = begin() * kLanes;
  if (number >= job.count) return;
  const bool has_b = job.b.storage.data != nullptr;
  const Words<kLanes> first = fetch<kLanes>(job.a, number);
  const Words<kLanes> second = has_b ? fetch<kLanes>(job.b, number) : Words<kLanes>::all(0);
  Lanes<kLanes> a = decode(job.a, first);
  if (has_b) join(job, a, decode(job.b, second));
  activate(job.activation, a);
  store(job.y, number, a);
}

// The same for dense arrays of one type. At two bytes an element, GELU keeps up with the memory
// only if there is hardly anything else to do.
template <DType kType>
__global__ void __launch_bounds__(kThreads)
    run_dense_chain(const __grid_constant__ ShortChainJob job) {
  const int64_t number = begin() * kLanes;
  if (number >= job.count) return;
  const Storage a = known_as<kType>(job.a.storage);
  const Storage b = known_as<kType>(job.b.storage);
  const Words<kLanes> first = fetch<kLanes>(a, number);
  const Words<kLanes> second = b.data != nullptr ? fetch<kLanes>(b, number) : Words<kLanes>::all(0);
  Lanes<kLanes> v = decode(a, first);
  if (b.data != nullptr) join(job, v, decode(b, second));
  activate(job.activation, v);
  store(known_as<kType>(job.y.storage), number, v);
}

void start_chain(const ShortChainJob& job, const Queue& queue) {
  const DType dtype = job.y.storage.dtype;
  const auto is_dense = [&](const Operand& x) {
    return x.storage.data == nullptr ||
           (x.storage.dtype == dtype && x.walk.rank == 1 && x.walk.strides[0] == 1);
  };
  auto kernel = run_short_chain;
  if (is_dense(job.a) && is_dense(job.b) && is_dense(job.y)) {
    kernel = for_known_type(dtype, [](auto type) { return &run_dense_chain<type.value>; });
  }
  start(kernel, Grid::over(job.count / kLanes), job, queue);
}

struct ProgramJob {
  int64_t count;
  Operand inputs[Map::kMaxInputs];
  Operand y;
  FloatProgram program;
};

// One copy of the long and the rare functions serves all lanes.
__device__ __noinline__ float apply_rare(Function function, float a, float b, float c) {
  using enum Function;
  Lanes<1> result{a};
  Repertoire<Sign, Ceil, Floor, Round, Reciprocal, Sqrt, Expm1, Log, Log1p, Erf, Mish, Softplus,
             Softsign, ThresholdedRelu, Elu, Celu, Selu, Shrink, IsNaN, Not, IsInf, Pow, Equal,
             LessOrEqual, GreaterOrEqual, And, Or, Xor>::apply(function, result, {b}, {c});
  return result[0];
}

template <int L>
FERRULE_DEVICE void apply_function(Function function, Lanes<L>& a, const Lanes<L>& b,
                                   const Lanes<L>& c) {
  using enum Function;
  using Common =
      Repertoire<Identity, Add, Sub, Mul, Div, MulAdd, Relu, Clamp, Clip, Max, Min, PRelu,
                 LeakyRelu, Sigmoid, Swish, HardSigmoid, HardSwish, Gelu, GeluTanh, Tanh, Exp, Abs,
                 Neg, Less, Greater, Where, Quantize, Dequantize>;
  if (Common::apply(function, a, b, c)) return;
  FERRULE_EACH(i, L) a[i] = apply_rare(function, a[i], b[i], c[i]);
}

// Only Quantize can give an integer out of range, and that saturates.
template <int L>
FERRULE_DEVICE void round_to(DType dtype, Lanes<L>& a) {
  if (dtype == DType::Float32) return;
  if (dtype == DType::Float16) {
    const Storage half = known_as<DType::Float16>({});
    a = decode(half, encode(half, a));
  } else if (dtype == DType::BFloat16) {
    const Storage half = known_as<DType::BFloat16>({});
    a = decode(half, encode(half, a));
  } else if (dtype == DType::Bool) {
    FERRULE_EACH(i, L) a[i] = a[i] != 0 ? 1 : 0;
  } else {
    const float least = dtype == DType::Int8 ? -128 : 0;
    FERRULE_EACH(i, L) a[i] = is_nan(a[i]) ? 0 : clamped(a[i], least, least + 255);
  }
}

template <int L>
__global__ void __launch_bounds__(kThreads) run_program(const __grid_constant__ ProgramJob job) {
  using Step = FloatProgram::Step;
  const int64_t number = begin() * L;
  if (number >= job.count) return;
  // A thread reads only what it saved itself.
  float* saved = shared<float>() + threadIdx.x;
  Lanes<L> a = Lanes<L>::all(0);
  Lanes<L> c = a;
#pragma unroll 1
  for (int k = 0; k < job.program.length; ++k) {
    const Step& step = job.program.steps[k];
    Lanes<L> b = a;
    if (step.source == Step::Input) {
      b = load<L>(job.inputs[step.index], number);
      if (job.inputs[step.index].storage.dtype == DType::Bool) round_to(DType::Bool, b);
    } else if (step.source == Step::Saved) {
      FERRULE_EACH(i, L) b[i] = saved[(step.index * L + i) * kThreads];
    } else if (step.source != Step::Result) {
      b = Lanes<L>::all(step.alpha);
      if (step.source == Step::Parameters) c = Lanes<L>::all(step.beta);
    }
    if (step.action == Step::SetC) {
      c = b;
      continue;
    }
    if (step.action != Step::Apply) {
      const Lanes<L> before = a;
      a = b;
      b = before;
      if (step.action == Step::SetA) continue;
    }
    apply_function(step.function, a, b, c);
    round_to(step.dtype, a);
    if (step.save != FloatProgram::kUnsaved) {
      FERRULE_EACH(i, L) saved[(step.save * L + i) * kThreads] = a[i];
    }
  }
  store(job.y, number, a);
}

}  // namespace

bool enqueue_in_floats(const Map& map, const Queue& queue) {
  if (!FloatProgram::suits(map)) return false;
  const Axes axes = Axes::of(map.y);
  ProgramJob job{map.y.size(), {}, Operand::of(map.y, axes), {}};
  bool has_lanes = has_vectors(map.y, axes);
  for (int i = 0; i < Map::kMaxInputs; ++i) {
    const Array input = broadcast_like(map.inputs[i], map.y);
    job.inputs[i] = Operand::of(input, axes);
    has_lanes = has_lanes && reads_in_lanes(input, axes);
  }
  if (const ShortChain chain = ShortChain::of(map); chain.is_found && has_lanes) {
    const Operand b = chain.b >= 0 ? job.inputs[chain.b] : Operand{};
    start_chain({job.count, job.inputs[chain.a], b, job.y, chain.multiplies, chain.activation},
                queue);
    return true;
  }
  job.program = FloatProgram::of(map);
  const int lanes = has_lanes ? kLanes : 1;
  Grid grid = Grid::over(job.count / lanes);
  grid.shared_bytes = job.program.slots * lanes * kThreads * sizeof(float);
  start(has_lanes ? run_program<kLanes> : run_program<1>, grid, job, queue);
  return true;
}

void enqueue(const Map& map, const Queue& queue) {
  if (!enqueue_in_floats(map, queue)) enqueue_in_numbers(map, queue);
}

}  // namespace ferrule::cuda::kernels
