// ArgMax and ArgMin, as at the end of a segmenter: each row's extreme, and then where it stands.
#include <cmath>

#include "backends/cpu/steps/work.h"
#include "ops/ranking.h"

namespace ferrule::cpu {
namespace {

// A NaN is the extreme of any row that has one, either way.
int64_t position_of(float extreme, const float* row, int64_t length, bool takes_last) {
  const bool wants_nan = std::isnan(extreme);
  const int64_t step = takes_last ? -1 : 1;
  int64_t i = takes_last ? length - 1 : 0;
  for (int64_t left = length - 1; left > 0; --left, i += step) {
    if (wants_nan ? std::isnan(row[i]) : row[i] == extreme) break;
  }
  return i;
}

bool plan_arg_extreme(Planner& planner, const Node& node) {
  if (node.input(0)->type.dtype != DType::Float32) return false;
  const ArgExtreme op = *node.op.as<ArgExtreme>();
  const View source = planner.view(node.input(0));
  const size_t axis = normalize_axis(op.axis, source.layout.rank());
  Ints order = iota(source.layout.rank());
  std::rotate(order.begin() + static_cast<ptrdiff_t>(axis),
              order.begin() + static_cast<ptrdiff_t>(axis) + 1, order.end());
  const Matrix x = planner.matrix(source, order);
  const Shape shape = node.output()->type.shape();
  const Address y = planner.address(
      planner.bind(node.output(), planner.allocate(DType::Int64, shape, iota(shape.size()))));
  const int64_t length = source.shape()[axis];
  const Pieces rows = Pieces::of_rows(element_count(shape), length);
  const auto run = [=](const Frame& frame) {
    for_each_piece(frame, rows, [&](Span span, int thread) {
      const Rows block = frame.rows(x).from(span.begin, 0);
      auto* extremes = reinterpret_cast<float*>(frame.scratch(thread));
      frame.kernels.reduce_rows(op.greatest ? Reduction::Max : Reduction::Min, block, span.size(),
                                length, 1, extremes);
      int64_t* positions = frame.at<int64_t>(y) + span.begin;
      for (int64_t i = 0; i < span.size(); ++i)
        positions[i] =
            position_of(extremes[i], block.from(i, 0).data, length, op.select_last_index);
    });
  };
  planner.add_step("arg_extreme", 0, run, rows.largest() * sizeof(float));
  return true;
}

const PlannerRegistration kArgExtreme({"ArgMax", "ArgMin"}, plan_arg_extreme);

}  // namespace
}  // namespace ferrule::cpu
