// AddressSanitizer's functions, which are null in a program without it. Not every compiler comes
// with their headers.
#pragma once

#include <cstddef>

extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* stack, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** stack, size_t* size);
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* first, size_t size);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* first, size_t size);
}

namespace ferrule::simulator {

inline bool is_sanitized() { return &__asan_poison_memory_region != nullptr; }

}  // namespace ferrule::simulator
