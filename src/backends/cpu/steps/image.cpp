#include "backends/cpu/steps/image.h"

#include "backends/cpu/steps/fusion.h"

namespace ferrule::cpu {

Image Image::of(Planner& planner, const Value* value) {
  View view = planner.view(value);
  if (view.shape()[1] > 1 && view.layout.strides[1] != 1) {
    view = planner.dense(view, channels_last(view.layout.rank()));
    // Other users are better off with the copy too.
    if (!value->constant && value->output_count == 0) planner.bind(value, view);
  }
  return of(planner, view);
}

Image Image::of(Planner& planner, const View& view) {
  const Ints& strides = view.layout.strides;
  const Ints spatial(strides.begin() + 2, strides.end());
  const int64_t channels = view.shape()[1];
  return {planner.address(view),
          view.shape()[0],
          channels,
          strides[0],
          spatial_axis(spatial, 0, {}),
          spatial_axis(spatial, 1, {}),
          view.shape().back() > 1 ? strides.back() : channels};
}

bool is_image(const Value* value) { return value->type.rank() >= 3 && value->type.rank() <= 5; }

bool is_float_image(const Node& node) { return is_plain_float(node) && is_image(node.input(0)); }

}  // namespace ferrule::cpu
