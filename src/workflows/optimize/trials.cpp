#include "workflows/optimize/trials.h"

#include <algorithm>
#include <cmath>

#include "core/platform/file.h"
#include "loading/stored.h"
#include "workflows/isolation.h"
#include "workflows/optimize/race.h"

namespace ferrule {
namespace {

constexpr int kFirstTurns = 3;

template <class Measure>
Doubles apart(const Names& backends, bool is_timed, Measure measure) {
  Isolated trial(backends, [&](const std::vector<Tensor>&) {
    const Doubles numbers = measure();
    return std::vector{Tensor::of({std::ssize(numbers)}, numbers)};
  });
  return read_as<double>((is_timed ? trial.timed() : trial())[0]);
}

// `cpu` names its kernels. Of another engine, only the results show whether it heeded its flag.
double fingerprint_of(const Entry& entry, const Runtime& runtime, const NamedTensors& sample) {
  std::string traits;
  const auto is_cpu = [](const Partition& part) { return part.backend == "cpu"; };
  if (std::ranges::all_of(runtime.partitions(), is_cpu)) {
    for (const LayerProfile& step : runtime.profile(sample)) {
      if (step.flops > 0) traits += step.kernel + " ";
    }
  } else {
    traits = entry.backend;
    if (!is_engine_flag(entry.backend, entry.precision) && entry.precision != "fp32") {
      traits += entry.precision;
    }
    for (const Tensor& result : runtime.infer(sample)) {
      traits.append(static_cast<const char*>(result.data()), result.bytes());
    }
  }
  // As many bits as a double holds.
  return static_cast<double>(std::hash<std::string>()(traits) >> 11);
}

}  // namespace

Trials::Trials(const Model& model, const Samples& samples, const OptimizeOptions& options)
    : options_(options), exam_(model, samples, options), variants_(model, exam_, options) {}

std::optional<Model> Trials::model_for(const Recipe& recipe) {
  const std::optional<Model> model = variants_.make(recipe);
  if (!model) return std::nullopt;
  const ScratchFolder folder;
  model->save(folder.path() / "model.onnx");
  return load(folder.path() / "model.onnx", {.limits = model->limits()});
}

void Trials::time(Entry& entry, const Model& model) const {
  const Doubles found = apart({entry.backend}, true, [&] {
    const Runtime runtime(model, exam_.runtime_options());
    const NamedTensors& sample = exam_.first();
    return Doubles{fingerprint_of(entry, runtime, sample),
                   race({runtime}, sample, options_.threads, kFirstTurns)[0]};
  });
  entry.fingerprint = found[0];
  entry.seconds = found[1];
  entry.weight_bytes = model.weight_bytes();
  if (entry.precision == "int8") entry.calibration = variants_.calibration_name(entry);
}

void Trials::grade(Entry& entry, const Model& model) const {
  const Doubles found = apart({entry.backend}, false, [&] {
    const auto [error, drop, needed] = exam_.grade(model, entry.precision == "fp32");
    return Doubles{error.value, error.bound, drop.value, drop.bound, static_cast<double>(needed)};
  });
  const Figure error{found[0], found[1]}, drop{found[2], found[3]};
  double likely = 0, load = 0;
  const auto weigh = [&](const Figure& figure, double budget) {
    likely = std::max(likely, figure.value / budget);
    load = std::max(load, figure.bound / budget);
  };
  entry.error = error.value;
  if (options_.max_error) {
    entry.error_bound = error.bound;
    weigh(error, *options_.max_error);
  }
  const bool keeps_error = load <= 1;
  if (options_.max_drop) {
    entry.drop = drop.value;
    entry.drop_bound = drop.bound;
    weigh(drop, *options_.max_drop);
  }
  entry.load = load;
  entry.pictures_needed = keeps_error && load > 1 ? static_cast<size_t>(found[4]) : 0;
  entry.rejection = entry.keeps_budget()        ? ""
                    : likely > 1                ? "over the budget"
                    : entry.pictures_needed > 0 ? "too few pictures to tell"
                                                : "too close to the budget";
}

Doubles Trials::time_together(const std::vector<Model>& models, int turns) const {
  Names backends;
  for (const Model& model : models) backends.push_back(deployment(model).backend);
  return apart(backends, true, [&] {
    std::vector<Runtime> runtimes;
    for (const Model& model : models) runtimes.emplace_back(model, exam_.runtime_options());
    return race(runtimes, exam_.first(), options_.threads, turns);
  });
}

}  // namespace ferrule
