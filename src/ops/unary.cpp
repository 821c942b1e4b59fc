#include "ops/unary.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "core/check.h"
#include "ir/registry.h"

namespace ferrule {
namespace {

// Each keeps a NaN.
double clamp(double x, double low, double high) { return std::min(std::max(x, low), high); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }

struct Parameter {
  std::string_view name;
  float value = 0;
};

struct Function {
  Unary::Kind kind;
  std::string_view name;
  double (*apply)(double x, double alpha, double beta);
  bool is_activation;
  Parameter alpha{};
  Parameter beta{};
  int opset = kBaseOpset;
};

// A row of the table: the kind, its name, and its formula in x, a (alpha) and b (beta).
#define ROW(kind, formula)                                                           \
  Unary::kind, #kind,                                                                \
      [](double x, [[maybe_unused]] double a, [[maybe_unused]] double b) -> double { \
        return formula;                                                              \
      }
#define FUNCTION(kind, formula) ROW(kind, formula), false
#define ACTIVATION(kind, formula) ROW(kind, formula), true

const Function kFunctions[] = {
    {FUNCTION(Abs, std::fabs(x))},
    {FUNCTION(Neg, -x)},
    {FUNCTION(Sign, std::fabs(x) > 0 ? std::copysign(1.0, x) : x)},
    {ACTIVATION(Relu, std::max(x, 0.0))},
    {FUNCTION(Ceil, std::ceil(x))},
    {FUNCTION(Floor, std::floor(x))},
    {FUNCTION(Round, std::nearbyint(x))},
    {FUNCTION(Reciprocal, 1 / x)},
    {FUNCTION(Sqrt, std::sqrt(x))},
    {FUNCTION(Exp, std::exp(x))},
    {FUNCTION(Expm1, std::expm1(x)), {}, {}, 29},
    {FUNCTION(Log, std::log(x))},
    {FUNCTION(Log1p, std::log1p(x)), {}, {}, 29},
    {FUNCTION(Erf, std::erf(x))},
    {FUNCTION(Sin, std::sin(x))},
    {FUNCTION(Cos, std::cos(x))},
    {FUNCTION(Tan, std::tan(x))},
    {FUNCTION(Asin, std::asin(x))},
    {FUNCTION(Acos, std::acos(x))},
    {FUNCTION(Atan, std::atan(x))},
    {FUNCTION(Sinh, std::sinh(x))},
    {FUNCTION(Cosh, std::cosh(x))},
    {ACTIVATION(Tanh, std::tanh(x))},
    {FUNCTION(Asinh, std::asinh(x))},
    {FUNCTION(Acosh, std::acosh(x))},
    {FUNCTION(Atanh, std::atanh(x))},
    {ACTIVATION(Sigmoid, sigmoid(x))},
    {ACTIVATION(HardSigmoid, clamp(b + a * x, 0, 1)), {"alpha", 0.2F}, {"beta", 0.5F}},
    {ACTIVATION(HardSwish, clamp(x / 6 + 0.5, 0, 1) * x)},
    {ACTIVATION(Swish, sigmoid(x* a) * x), {"alpha", 1}, {}, 24},
    {ACTIVATION(Mish, std::tanh(softplus(x)) * x)},
    {FUNCTION(Softplus, softplus(x))},
    {FUNCTION(Softsign, x / (1 + std::fabs(x)))},
    {ACTIVATION(LeakyRelu, x < 0 ? a * x : x), {"alpha", 0.01F}},
    {FUNCTION(ThresholdedRelu, x > a ? x : 0), {"alpha", 1}},
    {ACTIVATION(Elu, x < 0 ? a * std::expm1(x) : x), {"alpha", 1}},
    {FUNCTION(Celu, std::max(x, 0.0) + std::min(a * std::expm1(x / a), 0.0)), {"alpha", 1}},
    {FUNCTION(Selu, (x > 0 ? x : a * std::expm1(x)) * b),
     {"alpha", 1.67326319F},
     {"gamma", 1.05070102F}},
    {FUNCTION(Shrink, x < -a ? x + b : (x > a ? x - b : 0)), {"lambd", 0.5F}, {"bias", 0}},
    {FUNCTION(IsNaN, std::isnan(x))},
    {FUNCTION(Not, x == 0)},
    {FUNCTION(BitwiseNot, -x - 1)},
};

#undef ACTIVATION
#undef FUNCTION
#undef ROW

const Function& function_of(Unary::Kind kind) {
  return *std::ranges::find(kFunctions, kind, &Function::kind);
}

// The kinds that map integers to integers, which a double could not carry past 2^53.
bool is_exact_on_integers(Unary::Kind kind) {
  return kind == Unary::Abs || kind == Unary::Neg || kind == Unary::Sign || kind == Unary::Relu ||
         kind == Unary::BitwiseNot;
}

uint64_t apply_to_integer(Unary::Kind kind, uint64_t x, bool negative) {
  switch (kind) {
    case Unary::Abs:
      return negative ? -x : x;
    case Unary::Neg:
      return -x;
    case Unary::Sign:
      return negative ? ~uint64_t{0} : std::min<uint64_t>(x, 1);
    case Unary::Relu:
      return negative ? 0 : x;
    default:
      return ~x;
  }
}

template <class Apply>
void map_doubles(const Tensor& x, Tensor& y, Apply apply) {
  Doubles values = read_as<double>(x);
  for (double& value : values) value = apply(value);
  write_to(y, values);
}

struct IsInf {
  bool negative = true;
  bool positive = true;

  Schema schema() const { return {"IsInf"}; }
  void attributes(AttributeBinder& bind) {
    bind.optional("detect_negative", negative);
    bind.optional("detect_positive", positive);
  }
  DType result_type(const Operands&, size_t) const { return DType::Bool; }
  TensorType infer(const Operands& in) const {
    in.require_float(0);
    return {DType::Bool, in.dims(0)};
  }
  void evaluate(const Inputs& in, Tensor& y) const {
    map_doubles(in[0], y, [&](double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
  }
};

// The same bits as another type.
struct BitCast {
  DType to = DType::Float32;

  Schema schema() const { return {.name = "BitCast", .opset = 26}; }
  void attributes(AttributeBinder& bind) { bind.required("to", to); }
  DType result_type(const Operands&, size_t) const { return to; }
  TensorType infer(const Operands& in) const {
    require(size_of(to) == size_of(in.dtype(0)), "{} and {} differ in width", in.dtype(0), to);
    return {to, in.dims(0)};
  }
  void evaluate(const Inputs& in, Tensor& y) const {
    // Only 0 and 1 are bools.
    convert(in[0].data(), to == DType::Bool ? DType::UInt8 : to, y.data(), to, y.size());
  }
};

std::vector<Op> all_ops() {
  std::vector<Op> ops{Gelu{}, Clip{}, Cast{}, BitCast{}, IsInf{}};
  for (const Function& function : kFunctions) ops.emplace_back(Unary(function.kind));
  return ops;
}

const OpRegistration kOps(all_ops());

}  // namespace

Unary::Unary(Kind kind)
    : kind(kind), alpha(function_of(kind).alpha.value), beta(function_of(kind).beta.value) {}

Schema Unary::schema() const {
  const Function& function = function_of(kind);
  return {.name = function.name,
          .opset = function.opset,
          .is_elementwise = true,
          .is_activation = function.is_activation};
}

void Unary::attributes(AttributeBinder& bind) {
  const Function& function = function_of(kind);
  if (!function.alpha.name.empty()) bind.optional(function.alpha.name, alpha);
  if (!function.beta.name.empty()) bind.optional(function.beta.name, beta);
}

DType Unary::result_type(const Operands& in, size_t) const {
  return kind == IsNaN ? DType::Bool : in.dtype(0);
}

TensorType Unary::infer(const Operands& in) const {
  if (kind == Not) {
    in.require_dtype(0, DType::Bool);
  } else if (kind == BitwiseNot) {
    require(is_integer(in.dtype(0)), "the input must be of integers");
  } else if (is_exact_on_integers(kind) || kind == Shrink) {
    in.require_number(0);
  } else {
    in.require_float(0);
  }
  return {result_type(in, 0), in.dims(0)};
}

void Unary::evaluate(const Inputs& in, Tensor& y) const {
  if (kind == Not) {
    const auto* flags = static_cast<const uint8_t*>(in[0].data());
    std::transform(flags, flags + y.size(), static_cast<uint8_t*>(y.data()), std::logical_not{});
    return;
  }
  if (kind == IsNaN && in[0].dtype() == DType::Float32) {
    std::ranges::transform(in[0].values<float>(), y.values<bool>().begin(),
                           [](float x) { return std::isnan(x); });
    return;
  }
  if (is_integer(y.dtype()) && is_exact_on_integers(kind)) {
    std::vector<uint64_t> values = read_as<uint64_t>(in[0]);
    const bool has_sign = is_signed(y.dtype());
    for (uint64_t& x : values) x = apply_to_integer(kind, x, has_sign && (x >> 63) != 0);
    return write_to(y, values);
  }
  map_doubles(in[0], y,
              [this, apply = function_of(kind).apply](double x) { return apply(x, alpha, beta); });
}

TensorType Gelu::infer(const Operands& in) const {
  in.require_float(0);
  return in.like(0);
}

void Gelu::evaluate(const Inputs& in, Tensor& y) const {
  map_doubles(in[0], y, [this](double x) {
    if (approximate == None) return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  });
}

TensorType Clip::infer(const Operands& in) const {
  in.require_number(0);
  in.require_same_dtype({0, 1, 2});
  in.require_one_element(1);
  in.require_one_element(2);
  return in.like(0);
}

void Clip::evaluate(const Inputs& in, Tensor& y) const {
  with_wide_type(y.dtype(), [&]<class T>(T) {
    std::vector<T> values = read_as<T>(in[0]);
    if (in.has(1)) {
      const T low = read_scalar<T>(in[1]);
      for (T& x : values) x = std::max(x, low);
    }
    if (in.has(2)) {
      const T high = read_scalar<T>(in[2]);
      for (T& x : values) x = std::min(x, high);
    }
    write_to(y, values);
  });
}

void Cast::attributes(AttributeBinder& bind) {
  bind.required("to", to);
  // These two concern only the 8-bit float types, which are refused.
  bool saturate = true;
  std::string round_mode = "up";
  bind.optional("saturate", saturate);
  bind.optional("round_mode", round_mode);
}

TensorType Cast::infer(const Operands& in) const {
  // Paddle does its shape arithmetic in int32.
  const auto is_narrow = [](const Dim& dim) { return std::in_range<int32_t>(dim.value()); };
  const std::optional<Dims> list = in.elements(0);
  const bool fits =
      to == DType::Int64 || (to == DType::Int32 && list && std::ranges::all_of(*list, is_narrow));
  return {to, in.dims(0), fits ? list : std::nullopt};
}

}  // namespace ferrule
