// One element of a library call's result, computed plainly on the host.
#pragma once

#include "backends/cuda/plan.h"

namespace ferrule::cuda {

using Position = std::array<int64_t, 4>;
// The element of one of the call's arrays that lies this many after its address.
using ReadElement = std::function<double(const Array&, int64_t offset)>;

struct Expected {
  // Before it is rounded to the result's type.
  double value;
  // The root of the sum of its terms' squares, to which rounding errors are in proportion.
  double magnitude;
};

// Axes of size 1 broadcast.
int64_t offset_in(const Array& array, const Position& position);

Expected expected_at(const Work& call, const Position& position, const ReadElement& read);

}  // namespace ferrule::cuda
