// Constant weights, and their packing for the libraries.
#pragma once

#include "backends/cuda/planner/planner.h"

namespace ferrule::cuda {

struct Filter {
  Tensor source;
  // The source's elements under the four axes of a Convolution's weights.
  Layout layout;
  // If blocks of pixels have become channels: their height and width, and the zero taps that go
  // ahead of the window so that it starts with a block.
  std::array<int64_t, 2> block{1, 1}, shift{};

  // The height or the width of the window, in blocks.
  int64_t taps(size_t axis) const;

  // How the axes of [N, C, H, row in the block, W, column in the block] are nested. The copy from
  // planes moves whole vectors: along a block's rows if they are long enough, or else its channels.
  Ints block_order() const;

  // Dense with the second axis innermost, and the first two grown to these sizes. Extra inputs get
  // zeros, and extra outputs, which lie along `output_axis`, the last one's weights.
  View upload(Planner& planner, int64_t first, int64_t second, size_t output_axis = 0) const;
  // A filter of one tap as a matrix [1, inputs, outputs], left as it lies if it need not grow.
  View upload_matrix(Planner& planner, int64_t inputs, int64_t outputs) const;
  // For a depthwise kernel: in float32, with this many outputs innermost.
  View upload_taps(Planner& planner, int64_t outputs) const;
};

}  // namespace ferrule::cuda
