#include "ferrule/optimize.h"

#include <nlohmann/json.hpp>

#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/samples.h"
#include "cli/shared_options.h"
#include "cli/terminal.h"
#include "core/check.h"
#include "core/platform/file.h"
#include "workflows/optimize/summary.h"

namespace ferrule::cli {
namespace {

struct OptimizeArguments : CommonArguments {
  ModelArguments model;
  PresetArguments preset;
  SampleArguments samples;
  std::string output;
  std::string report;
  OptimizeOptions search;
  Words shapes;

  void declare(Options& options) {
    model.declare(options);
    samples.declare(options, /*required=*/true);
    preset.declare(options);
    options.push_back({.name = "-o,--output",
                       .value = &output,
                       .help = "An ONNX file that runs with no options",
                       .form = "OUT",
                       .required = true});
    options.push_back({"--max-drop", &search.max_drop,
                       "The most that the task's metric may fall. Default for pictures: 0.01"});
    options.push_back({"--max-error", &search.max_error,
                       "The most that the outputs may change. Default without a task: 0.02"});
    options.push_back(
        {"--report", &report, "Write a page with speed against accuracy", "FILE.html"});
    options.push_back({.name = "--backend",
                       .value = &search.backends,
                       .help = "Default: all that are usable",
                       .form = "A,B",
                       .comma_separated = true});
    options.push_back({.name = "--precision",
                       .value = &search.precisions,
                       .help = "Default: fp32,int16,fp16,bf16,int8",
                       .form = "A,B",
                       .comma_separated = true});
    options.push_back({"--time-limit", &search.time_limit, "In seconds. Default: 240"});
    options.push_back(
        {"--shape", &shapes, "Store this as the input's only shape", "[NAME=]1,3,224,224"});
    options.push_back(threads_option(search.threads));
  }
};

Optimized search(const OptimizeArguments& arguments, InputFiles& input_files) {
  const Model model = arguments.preset.attach_to(arguments.model.load());
  OptimizeOptions options = arguments.search;
  options.shapes = given_ranges(arguments.shapes, model.inputs());
  options.max_pixels = arguments.samples.max_pixels;
  // A file lists labelled pictures.
  const std::filesystem::path data = arguments.samples.folder;
  std::optional<SampleFolder> samples;
  if (std::filesystem::is_regular_file(data)) {
    input_files.add(data);
  } else {
    samples.emplace(arguments.samples, model, options.shapes).add_to(input_files);
  }
  Paths outputs{arguments.output};
  if (!arguments.report.empty()) outputs.emplace_back(arguments.report);
  if (outputs.size() > 1 &&
      weakly_canonical(absolute(outputs[0])) == weakly_canonical(absolute(outputs[1]))) {
    fail<InputError>("the model and the report cannot both be {}", arguments.output);
  }
  claim_outputs(input_files, outputs);
  for (const std::filesystem::path& output : outputs) AtomicFile::check_writable(output);
  Progress progress("");
  options.progress = [&](const std::string& stage, double share) { progress.show(stage, share); };
  return samples && samples->has_tensors() ? ferrule::optimize(model, samples->source(), options)
                                           : ferrule::optimize(model, data, options);
}

Json figure_json(std::optional<double> figure) { return figure ? error_json(*figure) : Json(); }

Json to_json(const std::vector<Candidate>& candidates) {
  Json list = Json::array();
  for (const Candidate& candidate : candidates) {
    list.push_back({{"backend", candidate.backend},
                    {"precision", candidate.precision},
                    {"wide_layers", candidate.wide_layers},
                    {"wide_precision", candidate.wide_precision},
                    {"calibration", candidate.calibration},
                    {"ms", candidate.seconds ? Json(*candidate.seconds * 1e3) : Json()},
                    {"drop", figure_json(candidate.drop)},
                    {"drop_bound", figure_json(candidate.drop_bound)},
                    {"error", figure_json(candidate.error)},
                    {"error_bound", figure_json(candidate.error_bound)},
                    {"weight_bytes", candidate.weight_bytes},
                    {"rejection", candidate.rejection}});
  }
  return list;
}

void optimize(const OptimizeArguments& arguments) {
  InputFiles input_files;
  const Optimized result = search(arguments, input_files);
  result.model.save(arguments.output);
  if (!arguments.report.empty()) result.save_html(arguments.report);
  for (const std::string& note : result.notes) print_note("note: " + note);
  if (!arguments.json) {
    const Table table = table_of(result, result.candidates);
    print_table(table, "ll" + std::string(table[0].size() - 3, 'r') + "l");
    return print_line(text("{}\nwrote {}", result.summary, arguments.output));
  }
  const Deployment chosen = deployment(result.model);
  print_json({{"output", arguments.output},
              {"backend", chosen.backend},
              {"precision", chosen.precision},
              {"error", figure_json(chosen.error)},
              {"max_error", figure_json(result.max_error)},
              {"drop", figure_json(chosen.drop)},
              {"max_drop", figure_json(result.max_drop)},
              {"metric", result.max_drop ? Json(result.metric) : Json()},
              {"measured", result.measured},
              {"samples", result.samples},
              {"more_pictures", result.more_pictures},
              {"summary", result.summary},
              {"candidates", to_json(result.candidates)},
              {"trials", to_json(result.trials)}});
}

const CommandRegistration kCommand("optimize",
                                   "Find the fastest backend and precision that keep the accuracy",
                                   optimize);

}  // namespace
}  // namespace ferrule::cli
