// A Runtime's promises about memory and streams, on the simulated GPU.
#include <gmock/gmock.h>

#include <thread>

#include "backends/cuda/device/backend.h"
#include "backends/cuda/device/footprint.h"
#include "core/platform/file.h"
#include "cuda/simulated_gpu/simulated_gpu.h"
#include "ir/registry.h"
#include "networks.h"

namespace ferrule::cuda::test {
namespace {

using ferrule::test::Net;
using ferrule::test::relative_error;
using ferrule::test::same_bits;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Device kGpu{Device::Cuda, 0};

Stream stream(uint64_t number) { return pointer_to(number); }

// Two branches between two convolutions. With a gap, the middle has a node that only `cpu` runs.
Model branches(bool has_gap = false) {
  Net net(1);
  const auto conv = [&](Value* x, int64_t inputs) {
    Value* weights = net.graph.constant(net.random({8, inputs, 3, 3}, 0.2F));
    return net.add(Unary(Unary::Tanh), {net.add(Conv{{.pads = {1, 1, 1, 1}}}, {x, weights})});
  };
  Value* x = conv(net.graph.add_input("x", {DType::Float32, {Dim(), 3, 6, 6}}), 3);
  Value* y = net.add(Binary{Binary::Mul}, {conv(conv(x, 8), 8), conv(conv(x, 8), 8)});
  if (has_gap) {
    Value* determinants = net.add(*find_op("Det"), {y});
    y = net.add(Binary{Binary::Add},
                {y, net.add(Reshape{}, {determinants, net.ints({0, 8, 1, 1})})});
  }
  net.output(conv(y, 8));
  return net.model();
}

struct CudaRuntime : testing::Test {
  CudaRuntime() {
    device.simulation = [this] { return simulation; };
    // The latest registration of a name serves.
    const BackendRegistration registration(backend_entry(
        "here", [] { return BackendStatus{"here", true, ""}; },
        [this](int) -> Gpu& { return device; }));
  }

  Runtime runtime(const Model& of, bool check = true) const {
    RuntimeOptions options{
        .backend = "here", .threads = 1, .backend_options = {{"cache_folder", scratch.path()}}};
    options.check = check;
    return Runtime(of, options);
  }
  Tensor input(int64_t batch) { return data.random({batch, 3, 6, 6}); }
  static double error_of(const Tensor& y, const Model& of, const Tensor& x) {
    return relative_error(y, Runtime(of, {.backend = "reference"}).infer(x)[0]);
  }

  Simulation simulation;
  SimulatedGpu device;
  ScratchFolder scratch;
  Net data{2};
  Model model = branches();
};

TEST_F(CudaRuntime, ReplaysOneGraphOnMovingTensorsWithoutCopiesOrAllocations) {
  const Runtime gpu = runtime(model);
  gpu.warm_up({{{"x", {2, 3, 6, 6}}}});
  std::vector<Tensor> inputs, on_gpu, results;
  for (int i = 0; i < 3; ++i) {
    on_gpu.push_back(gpu.copy_to(kGpu, inputs.emplace_back(input(2))));
    results.push_back(gpu.copy_to(kGpu, Tensor::zeros(DType::Float32, {2, 8, 6, 6})));
  }
  // The first call on real data is checked against cpu, which takes copies.
  gpu.infer(inputs[0]);
  const SimulatedGpu::Counts before = device.counts();
  for (int i = 0; i < 3; ++i) gpu.infer({&on_gpu[i], 1}, {&results[i], 1});
  const SimulatedGpu::Counts after = device.counts();
  EXPECT_EQ(after.copies, before.copies);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.recordings, 1);
  EXPECT_EQ(after.replays - before.replays, 3);
  for (int i = 0; i < 3; ++i) {
    EXPECT_LT(error_of(gpu.copy_to({}, results[i]), model, inputs[i]), 1e-5);
  }
}

TEST_F(CudaRuntime, WidensBFloat16ForTheLibrariesOfAGpuWithoutIt) {
  const Tensor x = input(2);
  const auto kernels = [&](bool has_bfloat16) {
    simulation.has_bfloat16 = has_bfloat16;
    const Runtime gpu(model, {.backend = "here", .precision = "bf16"});
    EXPECT_LT(error_of(gpu.infer(x)[0], model, x), 2e-2);
    std::string names;
    for (const LayerProfile& step : gpu.profile({{"x", x}})) names += step.kernel + " ";
    return names;
  };
  for (const bool has_bfloat16 : {true, false}) {
    EXPECT_THAT(kernels(has_bfloat16), testing::Not(HasSubstr(DirectConvolution::kName)));
  }
}

TEST_F(CudaRuntime, GivesTheSameBitsWithAndWithoutAGraphAndAsTheArenaGrows) {
  const Tensor x = input(1);
  const Runtime gpu = runtime(model);
  const std::vector<Tensor> first = gpu.infer(x);
  EXPECT_EQ(device.counts().recordings, 0);
  for (const int64_t batch : {1, 5, 1, 1, 9, 1}) {
    gpu.infer(input(batch));
    EXPECT_TRUE(same_bits(gpu.infer(x), first));
  }
  EXPECT_GT(device.counts().replays, 0);
  simulation.can_record = false;
  const Runtime stepwise = runtime(model);
  for (int i = 0; i < 8; ++i) EXPECT_TRUE(same_bits(stepwise.infer(x), first));
}

TEST_F(CudaRuntime, KeepsCallsOnManyStreamsApart) {
  const Runtime gpu = runtime(model);
  std::vector<Tensor> inputs, on_gpu, results(24);
  for (size_t i = 0; i < results.size(); ++i) {
    on_gpu.push_back(gpu.copy_to(kGpu, inputs.emplace_back(input(1)), stream(3 + i % 7)));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    gpu.infer({&on_gpu[i], 1}, {&results[i], 1}, stream(3 + i % 7));
    EXPECT_EQ(results[i].device(), kGpu);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    gpu.hand_over(results[i], stream(3 + i % 7), stream(12));
    EXPECT_LT(error_of(gpu.copy_to({}, results[i], stream(12)), model, inputs[i]), 1e-5);
  }
}

TEST_F(CudaRuntime, ReusesTheMemoryOfDroppedResults) {
  const Runtime gpu = runtime(model);
  const Tensor x = gpu.copy_to(kGpu, input(1));
  gpu.infer(x);
  const int allocations = device.counts().allocations;
  for (int i = 0; i < 4; ++i) gpu.infer(x);
  EXPECT_EQ(device.counts().allocations, allocations);
}

TEST_F(CudaRuntime, LeavesNothingOnTheGpuButResults) {
  Tensor result;
  {
    const Runtime gpu = runtime(model);
    result = gpu.infer(gpu.copy_to(kGpu, input(1)))[0];
  }
  EXPECT_LT(device.counts().bytes, 2 * result.bytes());
  result = Tensor();
  EXPECT_EQ(device.counts().bytes, 0);
}

TEST_F(CudaRuntime, SharesWeightsBetweenShapes) {
  const Runtime gpu = runtime(model);
  gpu.warm_up({{{"x", {4, 3, 6, 6}}}});
  const size_t bytes = device.counts().bytes;
  gpu.warm_up({{{"x", {2, 3, 6, 6}}}, {{"x", {3, 3, 6, 6}}}});
  EXPECT_EQ(device.counts().bytes, bytes);
}

TEST_F(CudaRuntime, CrossesToTheHostAndBackForAFallback) {
  const Model gapped = branches(true);
  const Runtime gpu = runtime(gapped);
  ASSERT_EQ(gpu.partitions().size(), 3);
  const Tensor x = input(2);
  for (const Device from : {Device(), kGpu}) {
    for (const std::optional<Device> to : {std::optional<Device>(), {Device()}, {kGpu}}) {
      const Tensor given = gpu.copy_to(from, x, stream(5));
      Tensor y;
      if (to) y = gpu.copy_to(*to, Tensor::zeros(DType::Float32, {2, 8, 6, 6}), stream(5));
      gpu.infer({&given, 1}, {&y, 1}, stream(5));
      EXPECT_EQ(y.device(), to.value_or(from));
      EXPECT_LT(error_of(gpu.copy_to({}, y, stream(5)), gapped, x), 1e-4);
    }
  }
}

TEST_F(CudaRuntime, StagesArraysLargerThanItsPinnedBuffers) {
  const Runtime gpu = runtime(model);
  const Tensor large = data.random({3'000'001});
  EXPECT_TRUE(same_bits({gpu.copy_to({}, gpu.copy_to(kGpu, large))}, {large}));
}

TEST_F(CudaRuntime, ServesThreadsAtOnce) {
  const Runtime gpu = runtime(model);
  std::vector<Tensor> inputs;
  for (int i = 0; i < 4; ++i) inputs.push_back(input(1 + i % 2));
  std::vector<std::jthread> threads;
  for (const Tensor& x : inputs) {
    threads.emplace_back([&] {
      for (int i = 0; i < 4; ++i) {
        const Tensor y = gpu.infer(i % 2 == 0 ? x : gpu.copy_to(kGpu, x))[0];
        EXPECT_LT(error_of(gpu.copy_to({}, y), model, x), 1e-5);
      }
    });
  }
}

// At every size of GPU, from one that has no room for the weights to one that has enough.
TEST_F(CudaRuntime, SurvivesRunningOutOfMemoryAnywhere) {
  const Tensor x = input(2);
  int failures = 0;
  for (size_t capacity = 0; capacity < 100'000; capacity += 4000) {
    // The check would move a partition that fails to cpu.
    const Runtime gpu = runtime(model, false);
    simulation.capacity = capacity;
    try {
      gpu.infer(gpu.copy_to(kGpu, x));
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("out of memory"));
      ++failures;
    }
    simulation.capacity = SIZE_MAX;
    EXPECT_LT(error_of(gpu.infer(x)[0], model, x), 1e-5);
  }
  EXPECT_GT(failures, 3);
  EXPECT_LT(failures, 25);
}

TEST_F(CudaRuntime, IsRightWhateverTheLibrariesOffer) {
  const Model whole = ferrule::test::any_size_network();
  const Tensor x = input(1);
  for (const auto libraries : {Simulation::None, Simulation::Unfused, Simulation::Treacherous}) {
    simulation.libraries = libraries;
    EXPECT_LT(error_of(runtime(whole).infer(x)[0], whole, x), 2e-5);
  }
}

TEST_F(CudaRuntime, RefusesMemoryThatIsNotOnItsGpu) {
  const Runtime gpu = runtime(model);
  Tensor x = input(1);
  const auto from = [&](Device device) {
    gpu.infer(Tensor::view(x.data(), x.dtype(), x.shape(), device));
  };
  EXPECT_THAT([&] { from(kGpu); }, ThrowsMessage<InputError>(HasSubstr("its memory is not")));
  EXPECT_THAT([&] { from({Device::Cuda, 1}); }, ThrowsMessage<InputError>(HasSubstr("on GPU 1")));
}

}  // namespace
}  // namespace ferrule::cuda::test
