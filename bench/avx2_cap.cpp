// Caps the engines in this process to AVX2, and checks that they keep to it. For x86-64 Linux.
//
// ONNX Runtime and ncnn have no switch: they ask the processor. Linux can make that question fault
// for one process, which then gives itself the answer of a processor without AVX-512.
#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <initializer_list>

namespace {

std::atomic<int> samples, avx512_samples;
timer_t timer;

greg_t* registers_of(void* context) { return static_cast<ucontext_t*>(context)->uc_mcontext.gregs; }

const uint8_t* next_instruction(void* context) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const uint8_t*>(registers_of(context)[REG_RIP]);
}

void handle(int number, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(number, &action, nullptr);
}

void allow_cpuid(bool allowed) { syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1 : 0); }

void clear(uint32_t& word, std::initializer_list<int> bits) {
  for (const int bit : bits) word &= ~(1U << bit);
}

void answer_cpuid(int number, siginfo_t* info, void* context) {
  const uint8_t* code = next_instruction(context);
  if (info->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
    signal(number, SIG_DFL);  // a real fault, which now repeats
    return;
  }
  greg_t* registers = registers_of(context);
  const auto leaf = static_cast<uint32_t>(registers[REG_RAX]);
  const auto part = static_cast<uint32_t>(registers[REG_RCX]);
  uint32_t a = 0, b = 0, c = 0, d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, part, a, b, c, d);
  allow_cpuid(false);
  if (leaf == 7 && part == 0) {
    clear(b, {16, 17, 21, 26, 27, 28, 30, 31});  // AVX-512
    clear(c, {1, 6, 11, 12, 14});                // AVX-512
    clear(d, {2, 3, 8, 23, 22, 24, 25});         // AVX-512, then AMX
  }
  if (leaf == 7 && part == 1) a = d = 0;  // AVX-VNNI, BF16, AVX10 and later
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

void take_sample(int /*number*/, siginfo_t* /*info*/, void* context) {
  constexpr uint8_t kEvexPrefix = 0x62;
  ++samples;
  if (*next_instruction(context) == kEvexPrefix) ++avx512_samples;
}

}  // namespace

// For this thread and those that it starts. On a processor that cannot, the samples will show it.
extern "C" void hide_avx512() {
  handle(SIGSEGV, answer_cpuid);
  allow_cpuid(false);
}

extern "C" void start_sampling() {
  samples = avx512_samples = 0;
  handle(SIGPROF, take_sample);
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGPROF;
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  const itimerspec period = {{0, 250'000}, {0, 250'000}};
  timer_settime(timer, 0, &period, nullptr);
}

extern "C" int samples_taken() { return samples; }

// The share of the samples that fell on an AVX-512 instruction.
extern "C" double stop_sampling() {
  timer_delete(timer);
  return static_cast<double>(avx512_samples) / samples;
}
#endif
