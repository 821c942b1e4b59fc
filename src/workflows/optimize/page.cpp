// The search as one HTML page: speed against accuracy, and the figures behind it.
#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/platform/file.h"
#include "workflows/html.h"
#include "workflows/optimize/summary.h"

namespace ferrule {
namespace {

using html::Html;

// The budget that is plotted: the drop, if there is one.
struct Axis {
  std::string title;
  double budget;
  std::optional<double> Candidate::* value;
  std::optional<double> Candidate::* bound;
};

Axis axis_of(const Optimized& result) {
  if (!result.max_drop) {
    return {"error", result.max_error.value_or(1), &Candidate::error, &Candidate::error_bound};
  }
  return {text("{} drop in {}", result.measured ? "measured" : "estimated", result.metric),
          *result.max_drop, &Candidate::drop, &Candidate::drop_bound};
}

// A loss of over three budgets lies at the edge.
std::string chart(const Optimized& result) {
  constexpr double kLeft = 70, kWidth = 780, kTop = 20, kHeight = 340, kBudgets = 3;
  constexpr int kTicks = 6;
  const Axis axis = axis_of(result);
  double slowest = 0, least = 0;
  for (const auto* list : {&result.candidates, &result.trials}) {
    for (const Candidate& each : *list) {
      if (!(each.*axis.value)) continue;
      slowest = std::max(slowest, 1.05 * each.seconds.value_or(0));
      if (each.*axis.value < 0) least = -axis.budget / 2;
    }
  }
  const double most = kBudgets * axis.budget;
  const auto x_of = [&](double seconds) { return kLeft + kWidth * seconds / slowest; };
  const auto y_of = [&](double loss) {
    return kTop + kHeight * (std::clamp(loss, least, most) - least) / (most - least);
  };
  const auto line = [](std::string_view style, double x1, double y1, double x2, double y2) {
    return text(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", style, x1,
                y1, x2, y2);
  };
  const auto label = [](double x, double y, std::string_view anchor, const Html& words) {
    return text(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                words.markup);
  };
  std::string svg =
      R"(<svg viewBox="0 0 1000 410" role="img" aria-label="Speed against accuracy">)";
  for (int i = 0; i <= kTicks; ++i) {
    const double loss = most * i / kTicks, seconds = slowest * i / kTicks;
    svg += line("", kLeft, y_of(loss), kLeft + kWidth, y_of(loss)) +
           label(kLeft - 8, y_of(loss) + 4, "end", text("{:.3g}", loss)) +
           line("", x_of(seconds), kTop, x_of(seconds), kTop + kHeight) +
           label(x_of(seconds), kTop + kHeight + 18, "middle", text("{:.3g}", seconds * 1e3));
  }
  svg += line("budget", kLeft, y_of(axis.budget), kLeft + kWidth, y_of(axis.budget)) +
         label(kLeft + kWidth + 6, y_of(axis.budget) + 4, "start", "budget") +
         label(kLeft + kWidth / 2, kTop + kHeight + 42, "middle", "milliseconds for one run") +
         label(0, 10, "start", axis.title);
  // Labels move down until they are clear of each other.
  std::vector<std::pair<double, double>> taken;
  const auto place = [&](double x, double y) {
    const auto collides = [&](const auto& at) {
      return std::abs(at.first - x) < 120 && std::abs(at.second - y) < 13;
    };
    while (std::ranges::any_of(taken, collides)) y += 13;
    return taken.emplace_back(x, y).second;
  };
  for (const auto* list : {&result.trials, &result.candidates}) {
    for (const Candidate& each : *list) {
      const std::optional<double> loss = each.*axis.value;
      if (!loss) continue;
      const double x = x_of(each.seconds.value_or(0)), y = y_of(*loss);
      const double bound = (each.*axis.bound).value_or(0);
      const Html name(text("{} {}", each.backend, precisions_of(each)));
      const bool is_trial = list == &result.trials;
      svg += line("margin", x, y, x, y_of(bound)) +
             text(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}</title></circle>)",
                  bound > axis.budget ? "bad" : "", x, y,
                  each.rejection.empty() ? 8
                  : is_trial             ? 2.5
                                         : 4.5,
                  name.markup);
      if (!is_trial) svg += label(x + 10, place(x, y + 14), "start", name);
    }
  }
  return svg + "</svg>\n";
}

std::string table(std::string_view id, const Optimized& result,
                  std::span<const Candidate> candidates) {
  std::vector<Html> titles;
  std::string rows;
  for (const std::vector<std::string>& cells : table_of(result, candidates)) {
    if (titles.empty()) {
      titles.assign(cells.begin(), cells.end());
    } else {
      rows += html::row({cells.begin(), cells.end()});
    }
  }
  return html::table(id, titles, rows);
}

}  // namespace

void Optimized::save_html(const std::filesystem::path& path) const try {
  AtomicFile file(path);
  file.write(html::head("optimization"));
  file.write(text("<h1>Speed against accuracy</h1>\n<p>{}</p>\n", Html(summary).markup));
  file.write(chart(*this));
  file.write(
      text("<p>From {} sample(s). Up and to the left is better. The large dot was chosen, and the "
           "small ones were tried on the way. Each line ends at what unseen samples may come to, "
           "and a dot is red if that is over the budget.</p>\n",
           samples));
  file.write("<h2>Candidates</h2>\n" + table("candidates", *this, candidates));
  if (!trials.empty()) file.write("<h2>Tried on the way</h2>\n" + table("trials", *this, trials));
  for (const Candidate& each : candidates) {
    if (!each.rejection.empty() || each.wide_layers.empty()) continue;
    file.write(text("<h2>Layers in {}</h2>\n<p>{}</p>\n", Html(each.wide_precision).markup,
                    Html(join(each.wide_layers, ", ")).markup));
  }
  file.write(html::kFoot);
  file.commit();
} catch (const std::exception&) {
  rethrow_in("");
}

}  // namespace ferrule
