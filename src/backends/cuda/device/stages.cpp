#include "backends/cuda/device/stages.h"

#include <set>

namespace ferrule::cuda {
namespace {

// A launch costs about as much as copying a small tensor, so each tensor may cost this many.
constexpr size_t kMostLaunches = 3;

using Links = std::vector<std::vector<size_t>>;

// Adds the steps, and all that their links reach, unless that is too many new ones.
bool extend(std::set<size_t>& stage, std::vector<size_t> steps, const Links& links) {
  std::set<size_t> added;
  while (!steps.empty() && added.size() <= kMostLaunches) {
    const size_t step = steps.back();
    steps.pop_back();
    if (stage.contains(step) || !added.insert(step).second) continue;
    steps.insert(steps.end(), links[step].begin(), links[step].end());
  }
  if (added.size() > kMostLaunches) return false;
  stage.merge(added);
  return true;
}

}  // namespace

Stages stages_of(const Plan& plan) {
  const size_t count = plan.steps.size();
  Links before(count), after(count), users(plan.buffers.size());
  std::vector<std::optional<size_t>> last_on(plan.streams);
  for (size_t i = 0; i < count; ++i) {
    const Step& step = plan.steps[i];
    before[i] = step.waits;
    if (last_on[step.stream]) before[i].push_back(*last_on[step.stream]);
    last_on[step.stream] = i;
    for (const size_t earlier : before[i]) after[earlier].push_back(i);
    for_each_operand(
        step.work, [&](const Array& array, bool) { users[buffer_of(array.address)].push_back(i); });
  }

  Stages stages;
  std::set<size_t> head, tail;
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    const Buffer::Space space = plan.buffers[i].space;
    const bool moves = (space == Buffer::Input && extend(head, users[i], before)) ||
                       (space == Buffer::Output && extend(tail, users[i], after));
    stages.is_fixed.push_back(!moves);
  }
  for (size_t i = 0; i < count; ++i) {
    (head.contains(i) ? stages.head : tail.contains(i) ? stages.tail : stages.body).push_back(i);
  }
  return stages;
}

}  // namespace ferrule::cuda
