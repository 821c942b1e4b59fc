// The simulator catches what it is there to catch, and the kernels' arithmetic reaches sizes that
// are too large to simulate.
#include <gtest/gtest.h>

#include <random>

#include "backends/cuda/kernels/support/lanes.cuh"
#include "ferrule/error.h"

namespace ferrule::cuda::kernels {
namespace {

std::string complaint_about(void (*kernel)(char*), const Grid& grid = {1, 64, 64}) {
  alignas(16) char memory[64] = {};
  try {
    start(kernel, grid, +memory, {});
  } catch (const Error& error) {
    return error.what();
  }
  return "none";
}

void divergent_barrier(char*) {
  if (begin() < 5) __syncthreads();
}

void two_barriers(char*) {
  if (begin() < kWarp) {
    __syncthreads();
    return;
  }
  __syncthreads();
}

void shuffle_after_a_return(char*) {
  if (begin() != 7) __shfl_xor_sync(kWholeWarp, 1, 1);
}

void misaligned_write(char* memory) {
  begin();
  // Sanitizers would stop at the misaligned reference of write_bytes.
  simulator::copy_aligned<16>(memory + 8, memory + 32);
}

void no_wait(char*) {}
void nothing(char*) { begin(); }

TEST(CudaSimulator, CatchesFaults) {
  const std::pair<std::string, const char*> cases[] = {
      {complaint_about(divergent_barrier), "never come"},
      {complaint_about(two_barriers), "different places"},
      {complaint_about(shuffle_after_a_return), "never come"},
      {complaint_about(misaligned_write), "misaligned"},
      {complaint_about(no_wait), "did not wait"},
      {complaint_about(nothing, {1, 1025}), "invalid configuration"},
      {complaint_about(nothing, {1, 32, 48 * 1024 + 1}), "invalid configuration"},
      {complaint_about(nothing, {int64_t{1} << 31, 32}), "more blocks"},
      {complaint_about(nothing), "none"}};
  for (const auto& [complaint, expected] : cases) {
    EXPECT_NE(complaint.find(expected), std::string::npos) << complaint;
  }
}

template <bool kHasBarrier>
void pass_on(char* memory) {
  const int64_t thread = begin();
  if (thread == 0) *shared<char>() = 42;
  if (kHasBarrier) __syncthreads();
  memory[thread] = *shared<char>();
}

TEST(CudaSimulator, ExposesAMissingBarrierWithinTwoLaunches) {
  const auto right_answers = [](void (*kernel)(char*)) {
    std::array<char, 128> memory{};
    for (const int half : {0, 64}) start(kernel, {1, 64, 1}, &memory[half], {});
    return std::ranges::count(memory, 42);
  };
  EXPECT_EQ(right_answers(pass_on<true>), 128);
  EXPECT_EQ(right_answers(pass_on<false>), 65);
}

TEST(CudaIndexing, DividesAnySize) {
  std::mt19937_64 random(0);
  const auto draw = [&] { return static_cast<int64_t>(random() >> (1 + random() % 63)); };
  for (int i = 0; i < 100000; ++i) {
    const int64_t divisor = std::max<int64_t>(draw(), 1);
    const int64_t multiple = draw() / divisor * divisor;
    for (const int64_t n : {draw(), multiple, std::max<int64_t>(multiple - 1, 0), INT64_MAX}) {
      ASSERT_EQ(quotient(n, Divisor::of(divisor)), n / divisor);
    }
  }
}

TEST(CudaIndexing, WalksPastFourBillionElements) {
  const Array planes{.rank = 3, .shape = {5000, 3, 1000003}, .strides = {3000009, 1, 3}};
  const Walk walk = Walk::of(planes, {3, {0, 1, 2}});
  EXPECT_EQ(offset_at(walk, (4999LL * 3 + 2) * 1000003 + 77), 4999LL * 3000009 + 2 + 3 * 77);
}

}  // namespace
}  // namespace ferrule::cuda::kernels
