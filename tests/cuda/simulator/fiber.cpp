// swapcontext makes a system call each time, so it only serves to reach a new stack.
#include "fiber.h"

#include <ucontext.h>

#include <cstdlib>

#include "address_sanitizer.h"

namespace ferrule::simulator {
namespace {

constexpr size_t kStackSize = size_t{128} * 1024;

Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)())
    : entry_(entry),
      memory_(std::make_unique_for_overwrite<char[]>(kStackSize)),
      stack_(memory_.get()),
      stack_size_(kStackSize),
      is_fresh_(true) {}

Fiber::~Fiber() = default;

void Fiber::enter() {
  if (is_sanitized())
    __sanitizer_finish_switch_fiber(nullptr, &leaving->stack_, &leaving->stack_size_);
  arriving->entry_();
}

[[gnu::noinline]] void Fiber::resume() {
  if (!is_fresh_) __builtin_longjmp(registers_, 1);
  is_fresh_ = false;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {memory_.get(), 0, kStackSize};
  makecontext(&context, enter, 0);
  setcontext(&context);
  std::abort();
}

void Fiber::switch_to(Fiber& next) {
  void* saved = nullptr;
  leaving = this;
  arriving = &next;
  if (is_sanitized()) __sanitizer_start_switch_fiber(&saved, next.stack_, next.stack_size_);
  if (__builtin_setjmp(registers_) == 0) next.resume();
  if (is_sanitized())
    __sanitizer_finish_switch_fiber(saved, &leaving->stack_, &leaving->stack_size_);
}

}  // namespace ferrule::simulator
