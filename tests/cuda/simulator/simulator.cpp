#include "simulator.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <vector>

#include "address_sanitizer.h"
#include "fiber.h"

namespace ferrule::cuda::kernels {

// What a block may have without asking for more, and a margin. The kernels declare it.
constexpr size_t kMostSharedBytes = size_t{48} * 1024;
constexpr size_t kMargin = 256;
alignas(16) unsigned char shared_memory[kMostSharedBytes + kMargin];

}  // namespace ferrule::cuda::kernels

namespace ferrule::simulator {

Position position;

namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr unsigned char kPoison = 0xff;

// Where some threads wait for each other.
struct Meeting {
  unsigned arrived = 0;
  int line = 0;
};

// A thread gets a fiber only if it has to wait. Otherwise one fiber runs through the whole block.
class Scheduler {
 public:
  const char* run(unsigned blocks, unsigned threads, std::span<unsigned char> shared,
                  const std::function<void()>& body);

  void complain(const char* complaint) {
    if (complaint_ == nullptr) complaint_ = complaint;
  }

  void barrier(int line) { meet(barrier_, 0, position.block_size.x, line); }

  uint64_t shuffle(unsigned mask, uint64_t value, unsigned lane, int line) {
    const unsigned first = position.thread.x / kWarp * kWarp;
    if (mask != ~0U || lane >= kWarp) complain("a shuffle is not of one whole warp");
    offered_[position.thread.x] = value;
    Meeting& warp = warps_[first / kWarp];
    if (warp.arrived == kWarp - 1) std::copy_n(&offered_[first], kWarp, &exchanged_[first]);
    meet(warp, first, kWarp, line);
    return exchanged_[first + lane % kWarp];
  }

  [[noreturn]] void work();

 private:
  // The last to be released runs first, so one warp gets as far ahead of the others as it can.
  void release(unsigned first, unsigned count) {
    for (unsigned i = 0; i < count; ++i)
      ready_.push_back(first + (is_reversed_ ? i : count - 1 - i));
  }

  void meet(Meeting& meeting, unsigned first, unsigned count, int line) {
    if (meeting.arrived > 0 && meeting.line != line) complain("threads wait at different places");
    meeting.line = line;
    if (++meeting.arrived == count) {
      meeting.arrived = 0;
      release(first, count);
    }
    const Position own = position;
    waiting_[own.thread.x] = running_;
    running_->switch_to(home_);
    position = own;
  }

  void take_next() {
    position.thread.x = ready_.back();
    ready_.pop_back();
  }

  void run_block();

  const std::function<void()>* body_ = nullptr;
  const char* complaint_ = nullptr;
  bool is_reversed_ = false;
  unsigned unfinished_ = 0;
  std::vector<unsigned> ready_;
  Meeting barrier_;
  std::array<Meeting, kMostThreads / kWarp> warps_;
  std::array<uint64_t, kMostThreads> offered_{}, exchanged_{};

  Fiber home_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  // By thread; null for one that has not started.
  std::array<Fiber*, kMostThreads> waiting_{};
  Fiber* running_ = nullptr;
};

Scheduler scheduler;

void Scheduler::work() {
  while (true) {
    position.has_waited = false;
    (*body_)();
    if (!position.has_waited) complain("a thread did not wait for the grid before its own");
    waiting_[position.thread.x] = nullptr;
    --unfinished_;
    if (!ready_.empty() && waiting_[ready_.back()] == nullptr) {
      take_next();
    } else {
      idle_.push_back(running_);
      running_->switch_to(home_);
    }
  }
}

void Scheduler::run_block() {
  unfinished_ = position.block_size.x;
  release(0, unfinished_);
  while (!ready_.empty()) {
    take_next();
    running_ = waiting_[position.thread.x];
    if (running_ == nullptr && idle_.empty()) {
      running_ = fibers_.emplace_back(std::make_unique<Fiber>([] { scheduler.work(); })).get();
    } else if (running_ == nullptr) {
      running_ = idle_.back();
      idle_.pop_back();
    }
    home_.switch_to(*running_);
  }
  if (unfinished_ == 0) return;
  complain("some threads wait for others that never come");
  barrier_ = {};
  warps_ = {};
  waiting_ = {};
  idle_.clear();
  fibers_.clear();
}

const char* Scheduler::run(unsigned blocks, unsigned threads, std::span<unsigned char> shared,
                           const std::function<void()>& body) {
  body_ = &body;
  complaint_ = nullptr;
  is_reversed_ = !is_reversed_;
  position.block_size.x = threads;
  for (unsigned i = 0; i < blocks && complaint_ == nullptr; ++i) {
    position.block.x = is_reversed_ ? blocks - 1 - i : i;
    std::ranges::fill(shared, kPoison);
    run_block();
  }
  return complaint_;
}

}  // namespace

const char* run(unsigned blocks, unsigned threads, size_t shared_bytes,
                const std::function<void()>& body) {
  if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > kMostThreads ||
      shared_bytes > cuda::kernels::kMostSharedBytes) {
    return "invalid configuration argument";
  }
  static std::mutex turns;
  const std::scoped_lock lock(turns);
  const std::span all(cuda::kernels::shared_memory);
  const std::span beyond = all.subspan(shared_bytes);
  const std::span margin = beyond.first(cuda::kernels::kMargin);
  std::ranges::fill(margin, kPoison);
  if (is_sanitized()) __asan_poison_memory_region(beyond.data(), beyond.size());
  const char* complaint = scheduler.run(blocks, threads, all.first(shared_bytes), body);
  if (is_sanitized()) __asan_unpoison_memory_region(beyond.data(), beyond.size());
  const bool is_intact = std::ranges::count(margin, kPoison) == std::ssize(margin);
  return is_intact ? complaint : "a write went beyond the block's shared memory";
}

void barrier(int line) { scheduler.barrier(line); }

uint64_t shuffle(unsigned mask, uint64_t value, unsigned lane, int line) {
  return scheduler.shuffle(mask, value, lane, line);
}

void complain(const char* complaint) { scheduler.complain(complaint); }

}  // namespace ferrule::simulator
