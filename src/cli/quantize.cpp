#include "ferrule/quantize.h"

#include <nlohmann/json.hpp>

#include "cli/outputs.h"
#include "cli/samples.h"
#include "cli/shared_options.h"
#include "cli/terminal.h"
#include "core/check.h"
#include "core/platform/file.h"

namespace ferrule::cli {
namespace {

struct QuantizeArguments : CommonArguments {
  ModelArguments model;
  PresetArguments preset;
  SampleArguments samples;
  std::string output;
  QuantizeOptions quantization{.target = "onnx"};

  void declare(Options& options) {
    model.declare(options);
    samples.declare(options, /*required=*/true);
    preset.declare(options);
    options.push_back({.name = "-o,--output",
                       .value = &output,
                       .help = "An ONNX file in Q/DQ form",
                       .form = "OUT",
                       .required = true});
    options.push_back({"--target,--backend", &quantization.target,
                       "The engine whose INT8 form to write. Default: cpu"});
    options.push_back(
        {"--method", &quantization.method, "mse (the default), minmax or percentile"});
    options.push_back(
        {"--percentile", &quantization.percentile, "For that method. Default: 99.99"});
    options.push_back({"--headroom", &quantization.headroom,
                       "Widen the inner ranges by this factor. Default: 1"});
    options.push_back({"--max-noise", &quantization.max_noise,
                       "Keep a layer float if it would add more noise. Default: 0.06"});
    options.push_back(
        {"--keep-float", &quantization.keep_float, "A layer to leave as it is", "NODE"});
    options.push_back(threads_option(quantization.threads));
  }
};

Quantized calibrate(const Model& model, const SampleFolder& samples,
                    const QuantizeArguments& arguments) {
  Progress progress("calibrating");
  QuantizeOptions options = arguments.quantization;
  options.progress = [&](int64_t done) {
    progress.show(static_cast<double>(done) / static_cast<double>(samples.paths().size()));
  };
  progress.show(0);
  Quantizer quantizer(model, options);
  for (const std::filesystem::path& path : samples.paths()) {
    const NamedTensors sample = samples.read(path);
    try {
      quantizer.add(sample);
    } catch (const std::exception&) {
      rethrow_in(path.string());
    }
  }
  return quantizer.finish();
}

void quantize(const QuantizeArguments& arguments) {
  InputFiles input_files;
  const Model model = arguments.preset.attach_to(arguments.model.load());
  const SampleFolder samples(arguments.samples, model);
  samples.add_to(input_files);
  claim_outputs(input_files, {arguments.output});
  AtomicFile::check_writable(arguments.output);
  const Quantized result = calibrate(model, samples, arguments);
  result.model.save(arguments.output);
  Json kept = Json::array();
  Table table{{"stays float", "why"}};
  for (const FloatLayer& layer : result.float_layers) {
    kept.push_back({{"node", layer.node}, {"reason", layer.reason}});
    table.push_back({layer.node, layer.reason});
  }
  if (arguments.json) {
    return print_json({{"output", arguments.output},
                       {"samples", samples.paths().size()},
                       {"int8_layers", result.int8_layers},
                       {"float_layers", kept}});
  }
  print_line(text("wrote {}: {} of {} layers in INT8, calibrated on {} sample(s)", arguments.output,
                  result.int8_layers, result.int8_layers + kept.size(), samples.paths().size()));
  if (!kept.empty()) print_table(table, "ll");
}

const CommandRegistration kCommand("quantize", "Turn a model into INT8, calibrated on samples",
                                   quantize);

}  // namespace
}  // namespace ferrule::cli
