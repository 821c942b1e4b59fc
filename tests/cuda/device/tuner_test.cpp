#include "backends/cuda/device/tuner.h"

#include <gtest/gtest.h>

#include <fstream>

#include "backends/cuda/device/signature.h"
#include "core/platform/file.h"
#include "cuda/simulated_gpu/calls.h"
#include "cuda/simulated_gpu/simulated_gpu.h"

namespace ferrule::cuda::test {
namespace {

namespace fs = std::filesystem;

// What the simulated GPU says that its right algorithm takes. The wrong ones take less.
constexpr double kRightSeconds = 4e-6;

struct TunerTest : testing::Test {
  TunerTest() {
    gpu.simulation = [this] { return simulation; };
  }
  Tuner tuner(size_t candidates = 8) { return {*memory, ChoiceFolder(scratch.path()), candidates}; }
  fs::path entry() const { return *fs::directory_iterator(scratch.path()); }

  Simulation simulation{Simulation::Treacherous};
  SimulatedGpu gpu;
  Selected selected{gpu};
  std::shared_ptr<GpuMemory> memory = std::make_shared<GpuMemory>(gpu);
  ScratchFolder scratch;
  Work call = fused(DType::Float16, {Function::Relu});
};

std::vector<Work> calls_of_every_kind() {
  using enum DType;
  std::vector<Work> calls;
  for (const DType dtype : {Float32, Float16, BFloat16, Int8}) {
    for (const Activation activation : {Activation{},
                                        {Function::Relu},
                                        {Function::Clamp, -1, 6},
                                        {Function::LeakyRelu, 0.1F},
                                        {Function::Swish, 1},
                                        {Function::Gelu}}) {
      calls.emplace_back(fused(dtype, activation, {.stride = 2, .groups = 2}));
    }
    if (dtype == Int8) continue;
    calls.emplace_back(bare(dtype, {.inputs = 512, .side = 3}));
    calls.emplace_back(transposed(dtype, {.side = 10, .stride = 2, .groups = 2}));
    for (const int kind : {0, 3, 6, 9}) calls.emplace_back(gemm(dtype, kind));
  }
  Convolution uneven = fused(Int8, {Function::Relu});
  uneven.dilations = {2, 1};
  uneven.pads_begin = {3, 0};
  uneven.pads_end = {1, 2};
  uneven.y.dtype = Float32;
  calls.emplace_back(uneven);
  return calls;
}

TEST_F(TunerTest, TakesTheFastestAlgorithmThatIsRight) {
  Tuner chooser = tuner();
  for (const Work& each : calls_of_every_kind()) {
    EXPECT_NEAR(chooser.seconds(each).value_or(0), kRightSeconds, 1e-9) << signature_of(each);
  }
}

TEST_F(TunerTest, ChecksAttention) {
  Attention masked = attention(DType::BFloat16, 2, 3, 13, 16);
  masked.mask = array_of(DType::Float32, Layout::row_major({1, 3, 13, 13}));
  for (const Attention& each : {attention(DType::Float16, 2, 3, 13, 16), masked}) {
    EXPECT_NEAR(tuner().seconds(each).value_or(0), kRightSeconds, 1e-9) << signature_of(each);
  }
}

TEST_F(TunerTest, ChecksAttentionUnderAMaskOfMinusInfinity) {
  for (const int64_t length : {3, 13, 197}) {
    Attention masked = attention(DType::Float16, 1, 2, length, 16);
    simulation.libraries = Simulation::BadAtMasks;
    EXPECT_TRUE(tuner().seconds(masked));
    masked.mask = array_of(DType::Float16, Layout::row_major({1, 1, length, length}));
    EXPECT_FALSE(tuner().seconds(masked));
    // A wrong result is remembered.
    const int searches = gpu.counts().searches;
    EXPECT_FALSE(tuner().seconds(masked));
    EXPECT_EQ(gpu.counts().searches, searches);
    simulation.libraries = Simulation::Treacherous;
    EXPECT_TRUE(tuner(7).seconds(masked));
  }
}

TEST_F(TunerTest, AcceptsTf32OnlyWhereItIsAskedFor) {
  GemmCall loose = gemm(DType::Float32, 0);
  loose.tf32 = true;
  EXPECT_LT(tuner().seconds(loose).value_or(1), kRightSeconds - 1e-9);
}

TEST_F(TunerTest, AsksAgainAtTheNextLoadIfThereIsNone) {
  simulation.libraries = Simulation::None;
  Tuner chooser = tuner();
  EXPECT_FALSE(chooser.seconds(call));
  EXPECT_FALSE(chooser.algorithm(call));
  EXPECT_EQ(gpu.counts().searches, 1);
  simulation.libraries = Simulation::Treacherous;
  EXPECT_TRUE(tuner().seconds(call));
}

TEST_F(TunerTest, ReportsABrokenLibraryAndKeepsNothing) {
  simulation.libraries = Simulation::Broken;
  EXPECT_THROW(tuner().seconds(call), MissingBackendError);
  EXPECT_TRUE(fs::is_empty(scratch.path()));
}

TEST_F(TunerTest, ASecondLoadSearchesForNothing) {
  const std::string recipe = tuner().algorithm(call)->recipe();
  const SimulatedGpu::Counts before = gpu.counts();
  EXPECT_EQ(tuner().algorithm(call)->recipe(), recipe);
  EXPECT_EQ(gpu.counts().searches, before.searches);
  EXPECT_EQ(gpu.counts().allocations, before.allocations);
}

TEST_F(TunerTest, RebuildsADamagedEntry) {
  const std::string recipe = tuner().algorithm(call)->recipe();
  const std::string whole(MappedFile(entry()).bytes());
  std::string altered = whole;
  altered[whole.size() - recipe.size()] = '1';
  for (const std::string& damaged : {std::string(), whole.substr(0, 40), altered}) {
    std::ofstream(entry()) << damaged;
    const int searches = gpu.counts().searches;
    EXPECT_EQ(tuner().algorithm(call)->recipe(), recipe);
    EXPECT_EQ(tuner().algorithm(call)->recipe(), recipe);
    EXPECT_EQ(gpu.counts().searches, searches + 1);
  }
}

TEST_F(TunerTest, RebuildsAStaleEntry) {
  const std::string recipe = tuner().algorithm(call)->recipe();
  ++simulation.library_version;
  EXPECT_NE(tuner().algorithm(call)->recipe(), recipe);
  EXPECT_NE(tuner().algorithm(call), nullptr);
  EXPECT_EQ(gpu.counts().searches, 2);
}

TEST_F(TunerTest, DoesWithoutAFolder) {
  std::ofstream(scratch.path() / "file") << "not a folder";
  Tuner chooser(*memory, ChoiceFolder(scratch.path() / "file/below"), 8);
  EXPECT_NE(chooser.algorithm(call), nullptr);
  chooser.forget_unused();
  EXPECT_NE(chooser.algorithm(call), nullptr);
  EXPECT_EQ(gpu.counts().searches, 1);
}

TEST_F(TunerTest, DoesNotRememberALackOfMemory) {
  simulation.capacity = 1000;
  EXPECT_THROW(tuner().seconds(call), Error);
  simulation.capacity = SIZE_MAX;
  EXPECT_TRUE(tuner().seconds(call));
}

}  // namespace
}  // namespace ferrule::cuda::test
