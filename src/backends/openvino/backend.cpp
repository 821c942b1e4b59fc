// OpenVINO's CPU device: a compiled model for each partition. Inputs are not copied.
#include <algorithm>
#include <cstring>

#include "backends/openvino/library.h"
#include "core/check.h"
#include "core/owned.h"
#include "core/platform/file.h"
#include "core/platform/fork.h"
#include "ir/node_type.h"
#include "ops/control_flow.h"
#include "ops/conv.h"
#include "ops/quantize.h"
#include "rewrite/lower/quantization.h"
#include "runtime/plugin.h"

namespace ferrule::openvino {
namespace {

constexpr const char* kName = "openvino";
// The kernels of at least this many input shapes stay compiled.
constexpr int64_t kKeptShapes = 2;

struct Settings {
  int threads = 1;
  Precision precision = Precision::AsWritten;
  // Whether Q/DQ layers may run in INT8.
  bool uses_int8 = true;
};

// Convolutions and matrix products, whose kernels are the slowest to compile; 16 at least.
int64_t count_layers(const Graph& graph) {
  return std::max<int64_t>(16, std::ranges::count_if(graph.nodes(), is_gemm_like));
}

Owned<OvCompiled> compile_model(Graph graph, const Settings& settings) {
  // It would keep 5000 kernels of each kind, each for one layer at one input shape.
  const std::string kept_kernels = std::to_string(kKeptShapes * count_layers(graph));
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "part";
  find_target(kName).write(graph, file, {.precision = settings.precision, .durable = false});
  graph = Graph();
  const auto model =
      make_owned<check>(api().free_model, api().read_model, core(), file.c_str(), nullptr);
  OvCompiled* compiled = nullptr;
  const auto compile_with = [&](auto... words) {
    check(api().compile(core(), model.get(), "CPU", sizeof...(words), &compiled, words...));
  };
  // Left alone, it would pin the caller's thread, and choose BF16 or INT8 by itself. The hint
  // "dynamic" follows the types in the file.
  compile_with("PERFORMANCE_HINT", "LATENCY",                                      //
               "NUM_STREAMS", "1",                                                 //
               "INFERENCE_NUM_THREADS", std::to_string(settings.threads).c_str(),  //
               "ENABLE_CPU_PINNING", "NO",                                         //
               "DYNAMIC_QUANTIZATION_GROUP_SIZE", "0",                             //
               "INFERENCE_PRECISION_HINT",
               settings.precision == Precision::Bf16 ? "dynamic" : "f32",  //
               "LP_TRANSFORMS_MODE", settings.uses_int8 ? "YES" : "NO",    //
               "CPU_RUNTIME_CACHE_CAPACITY", kept_kernels.c_str());
  return {compiled, api().free_compiled};
}

Shape shape_of(const OvTensor* tensor) {
  OvShape given{};
  check(api().get_shape(tensor, &given));
  Shape shape(given.dims, given.dims + given.rank);
  api().free_shape(&given);
  return shape;
}

// The request will reuse the result's memory.
void copy_result(const OvTensor* result, const TensorInfo& info, Tensor& slot) {
  // The engine refuses to give a scalar's shape.
  claim_output(slot, info.dtype, info.shape && info.shape->empty() ? Shape{} : shape_of(result));
  size_t bytes = 0;
  check(api().get_byte_size(result, &bytes));
  if (bytes != slot.bytes())
    fail<Error>("the engine gave {} bytes for {}{}", bytes, info.dtype, slot.shape());
  if (bytes == 0) return;
  void* data = nullptr;
  check(api().get_data(result, &data));
  std::memcpy(slot.data(), data, bytes);
}

class CompiledModel final : public Executable {
 public:
  CompiledModel(Graph graph, const Settings& settings)
      : outputs_(graph.output_info()),
        input_types_(graph.inputs().size()),
        compiled_(compile_model(std::move(graph), settings)) {
    for (size_t i = 0; i < input_types_.size(); ++i) {
      const auto port = make_owned<check>(api().free_port, api().get_input, compiled_.get(), i);
      check(api().get_element_type(port.get(), &input_types_[i]));
    }
    idle_.push_back(take_request());
  }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Call&) const override {
    Owned<OvRequest> request = take_request();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const OvShape shape{std::ssize(inputs[i].shape()), inputs[i].shape().data()};
      const auto view = make_owned<check>(api().free_tensor, api().view_memory, input_types_[i],
                                          shape, inputs[i].data());
      check(api().set_input(request.get(), i, view.get()));
    }
    check(api().infer(request.get()));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto result = make_owned<check>(api().free_tensor, api().get_output, request.get(), i);
      copy_result(result.get(), outputs_[i], outputs[i]);
    }
    const auto lock = lock_shared_state();
    idle_.push_back(std::move(request));
  }

  size_t bytes() const override { return sizeof(*this); }

 private:
  // A request serves one call at a time.
  Owned<OvRequest> take_request() const {
    if (const auto lock = lock_shared_state(); !idle_.empty()) {
      Owned<OvRequest> request = std::move(idle_.back());
      idle_.pop_back();
      return request;
    }
    return make_owned<check>(api().free_request, api().create_request, compiled_.get());
  }

  std::vector<TensorInfo> outputs_;
  std::vector<OvElementType> input_types_;
  Owned<OvCompiled> compiled_;
  mutable std::vector<Owned<OvRequest>> idle_;
};

// Without VNNI, the INT8 kernels add pairs of products in 16 bits, which saturate. It is tried,
// since the engine may be held below what the processor has.
bool sums_exactly() {
  constexpr int64_t kChannels = 16;
  const Shape shape{1, kChannels, 4, 4};
  const Tensor input = Tensor::of(shape, Floats(element_count(shape), 255));
  Graph graph;
  Value* step = graph.constant(Tensor::scalar(1.0F));
  Value* zero = graph.constant(Tensor::scalar(uint8_t{0}));
  Value* x = graph.add(Quantize{}, {graph.add_input("x", TensorType::of(input)), step, zero});
  Value* weights = graph.constant(
      Tensor::of({kChannels, kChannels, 1, 1}, std::vector<int8_t>(kChannels * kChannels, 127)));
  graph.add_output(
      {"y", graph.add(Conv{}, {graph.add(Dequantize{}, {x, step, zero}),
                               graph.add(Dequantize{}, {weights, graph.scalar(0.5, step)})})});
  Tensor result;
  CompiledModel(std::move(graph), {}).run({&input, 1}, {&result, 1}, {});
  return result.values<float>()[0] == kChannels * 255 * 127 * 0.5F;
}

class OpenVino final : public Backend {
 public:
  explicit OpenVino(const RuntimeOptions& options)
      : settings_{.threads = options.threads, .precision = parse_precision(options.precision)} {}

  const Target& target() const override { return find_target(kName); }

  std::unique_ptr<Executable> compile(Graph graph, const InputRanges&) override {
    static const bool kSumsExactly = sums_exactly();
    Settings settings = settings_;
    settings.uses_int8 = kSumsExactly;
    // In float, it takes any transpose ahead of a 1x1 filter of integers for one from NHWC.
    if (!kSumsExactly) {
      rewrite_each_graph(graph, [](Graph& each) {
        dequantize_weights_unless(each, [](const Node&) { return false; });
      });
    }
    return std::make_unique<CompiledModel>(std::move(graph), settings);
  }

 private:
  Settings settings_;
};

BackendStatus status() {
  try {
    return {kName, true, "OpenVINO " + engine_version()};
  } catch (const Error& error) {
    return {kName, false, error.what()};
  }
}

std::unique_ptr<Backend> create(const RuntimeOptions& options) {
  return std::make_unique<OpenVino>(options);
}

}  // namespace
}  // namespace ferrule::openvino

FERRULE_PLUGIN({ferrule::openvino::kName, ferrule::openvino::status, ferrule::openvino::create})
