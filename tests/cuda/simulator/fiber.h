// Functions that run on stacks of their own, and take turns on one thread.
#pragma once

#include <cstddef>
#include <memory>

namespace ferrule::simulator {

class Fiber {
 public:
  // Stands for the calling thread's own stack.
  Fiber() = default;
  // `entry` starts at the first switch to this fiber, and must never return.
  explicit Fiber(void (*entry)());
  ~Fiber();

  // Suspends this fiber, which is the running one.
  void switch_to(Fiber& next);

 private:
  static void enter();
  [[noreturn]] void resume();

  void (*entry_)() = nullptr;
  std::unique_ptr<char[]> memory_;
  const void* stack_ = nullptr;
  size_t stack_size_ = 0;
  bool is_fresh_ = false;
  void* registers_[5] = {};
};

}  // namespace ferrule::simulator
