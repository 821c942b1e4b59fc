// A report as one HTML page, without scripts or outside files.
#include <algorithm>
#include <cmath>
#include <set>

#include "core/check.h"
#include "core/limits.h"
#include "core/platform/file.h"
#include "workflows/html.h"
#include "workflows/isolation.h"
#include "workflows/verify/diagnosis.h"

namespace ferrule {
namespace {

using html::Html;
using html::row;
using html::table;

std::string number(double x) { return text("{:.3g}", x); }

std::string summary(const Report& report) {
  std::string rows;
  const std::vector<TensorInfo> outputs = report.model.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double error = report.output_errors[i];
    rows += row({outputs[i].name, to_string(outputs[i]), number(error)}, error > report.max_error);
  }
  const std::string& precision = report.runtime.precision;
  const Html sentence(
      text("On {}, {}, the error over {} sample(s) is {:.3g}. The budget is {:.3g}.",
           report.runtime.backend, precision.empty() ? "as written" : "in " + precision,
           report.samples, report.error, report.max_error));
  return text("<h1{}</h1>\n<p>{}</p>\n", report.ok ? ">Passed" : " class=\"bad\">Failed",
              sentence.markup) +
         table("outputs", {"output", "type", "error"}, rows);
}

std::string fault_table(const Report& report) {
  if (report.faults.empty()) return "";
  std::string rows;
  for (const Fault& fault : report.faults) {
    rows += row({to_string(fault.kind), join(fault.nodes, ", "), fault.finding, fault.remedy});
  }
  return "<h2>Faults</h2>\n" + table("faults", {"kind", "nodes", "finding", "remedy"}, rows);
}

bool is_culprit(const Report& report, const Node* node) {
  return std::ranges::count(report.culprits, node->name) > 0;
}

// A bar for each node, on a logarithmic scale from 1e-8 to 10.
std::string chart(const Report& report, const Nodes& nodes, const Doubles& errors) {
  constexpr double kLeft = 44, kWidth = 950, kTop = 10, kDecade = 22;
  const auto height_of = [](double error) {
    return kTop + kDecade * (1 - std::clamp(std::log10(error), -8.0, 1.0));
  };
  const auto rule = [&](double error, std::string_view style) {
    return text(R"(<line class="{0}" x1="{1}" x2="{2}" y1="{3:.1f}" y2="{3:.1f}"/>)", style, kLeft,
                kLeft + kWidth, height_of(error));
  };
  std::string svg = R"(<svg viewBox="0 0 1000 220" role="img" aria-label="Error at each node">)";
  for (int power = -8; power <= 0; power += 2) {
    const double error = std::pow(10, power);
    svg += rule(error, "") +
           text(R"(<text x="0" y="{:.1f}">{:g}</text>)", height_of(error) + 4, error);
  }
  const double step = kWidth / static_cast<double>(std::max<size_t>(nodes.size(), 20));
  for (size_t i = 0; i < nodes.size(); ++i) {
    svg += text(
        R"(<rect class="{}" x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}"><title>{}: {:.3g}</title></rect>)",
        is_culprit(report, nodes[i]) ? "bad" : "", kLeft + step * static_cast<double>(i),
        height_of(errors[i]), step * 0.85, height_of(0) - height_of(errors[i]),
        Html(nodes[i]->name).markup, errors[i]);
  }
  return svg + rule(report.max_error, "budget") + "</svg>\n";
}

std::string values(const Report& report, const Probe& probe, const Doubles& errors) {
  std::string rows;
  for (size_t i = 0; i < errors.size(); ++i) {
    const Node* node = probe.nodes()[i];
    const Tensor& value = probe.value(node->output());
    const auto [least, greatest] = finite_range(value);
    rows += row({node->name, std::string(node->op.name()), to_string(value), number(least),
                 number(greatest), number(errors[i])},
                is_culprit(report, node));
  }
  return "<h2>Values</h2>\n" +
         table("values", {"node", "operator", "result", "least", "greatest", "error"}, rows);
}

std::string partition_table(const std::vector<Partition>& parts) {
  std::string rows;
  for (const Partition& part : parts) {
    const std::set<std::string> types(part.ops.begin(), part.ops.end());
    rows += row({part.backend, std::to_string(part.ops.size()),
                 join({types.begin(), types.end()}, ", "), part.reason});
  }
  return "<h2>Partitions</h2>\n" +
         table("partitions", {"backend", "nodes", "operators", "why"}, rows);
}

std::string time_table(const Runtime& runtime, const NamedTensors& sample) {
  runtime.infer(sample);
  const std::vector<LayerProfile> layers = runtime.profile(sample);
  double longest = 0;
  for (const LayerProfile& layer : layers) longest = std::max(longest, layer.seconds);
  std::string rows;
  for (const LayerProfile& layer : layers) {
    rows +=
        row({layer.node, layer.ops, layer.kernel, text("{:.3f}", layer.seconds * 1e3),
             Html::raw(text(R"(<meter value="{}" max="{}"></meter>)", layer.seconds, longest))});
  }
  return "<h2>Time per layer</h2>\n<p>Of one warm run. An outside engine's partition is one "
         "layer.</p>\n" +
         table("times", {"node", "operators", "kernel", "ms", ""}, rows);
}

std::string times(const Report& report) try {
  const auto profile = [&](const std::vector<Tensor>&) {
    return std::vector{
        text_tensor(time_table(Runtime(report.model, report.runtime), report.worst_sample))};
  };
  return tensor_text(Isolated({report.runtime.backend}, profile).timed()[0]);
} catch (const Crash&) {
  return "";
}

}  // namespace

void Report::save_html(const std::filesystem::path& path) const try {
  AtomicFile file(path);
  const LimitScope limited(model.limits());
  const Probe probe(model, worst_sample, runtime);
  const Doubles errors = probe.errors_along();
  file.write(html::head("verification"));
  file.write(summary(*this) + fault_table(*this));
  file.write(
      "<h2>Error along the graph</h2>\n<p>On the worst sample, with every value made an output. "
      "That undoes an engine's fusions, so a fault in one does not show here. Culprits are red, "
      "and "
      "the dashed line is the budget.</p>\n");
  file.write(chart(*this, probe.nodes(), errors));
  file.write(partition_table(partitions(model, runtime.backend, runtime.precision)));
  file.write(values(*this, probe, errors) + times(*this));
  file.write(html::kFoot);
  file.commit();
} catch (const std::exception&) {
  rethrow_in("");
}

}  // namespace ferrule
