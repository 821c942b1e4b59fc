// A function for each family of operators. It binds the node's outputs and adds the steps for them.
#pragma once

#include "backends/cuda/planner/planner.h"
#include "ops/window.h"

namespace ferrule::cuda {

// elementwise.cpp. The first returns false if the node is of another kind.
bool plan_elementwise(Planner& planner, const Node& node);
void plan_batch_norm(Planner& planner, const Node& node);
void plan_conversion(Planner& planner, const Node& node);

// movement.cpp
void plan_view(Planner& planner, const Node& node);
void plan_constant_of_shape(Planner& planner, const Node& node);
void plan_concat(Planner& planner, const Node& node);
void plan_gather(Planner& planner, const Node& node);
void plan_gather_elements(Planner& planner, const Node& node);
void plan_gather_tuples(Planner& planner, const Node& node);
void plan_pad(Planner& planner, const Node& node);
void plan_resize(Planner& planner, const Node& node);

// conv.cpp and matmul.cpp
Slide slide_of(const WindowAxis& axis);
void plan_conv(Planner& planner, const Node& node);
void plan_matmul(Planner& planner, const Node& node);
void plan_attention(Planner& planner, const Node& node);

// statistics.cpp
void plan_pool(Planner& planner, const Node& node);
void plan_reduction(Planner& planner, const Node& node);
void plan_softmax(Planner& planner, const Node& node);
void plan_layer_norm(Planner& planner, const Node& node);
void plan_group_norm(Planner& planner, const Node& node);

// detection.cpp
void plan_grid_sample(Planner& planner, const Node& node);
void plan_roi_align(Planner& planner, const Node& node);
void plan_border_align(Planner& planner, const Node& node);
void plan_top_k(Planner& planner, const Node& node);
void plan_nms(Planner& planner, const Node& node);

}  // namespace ferrule::cuda
