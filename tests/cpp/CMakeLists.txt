find_package(GTest REQUIRED)

# The allocation test stands alone, because it replaces operator new.
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER test_sources EXCLUDE REGEX "/allocation_test.cpp$")

add_library(test_harness STATIC harness.cpp)
target_link_libraries(test_harness PUBLIC ferrule ferrule_headers GTest::gtest_main Threads::Threads)
target_compile_options(test_harness PUBLIC -O1)

add_executable(ferrule_test ${test_sources})
set(programs ferrule_test)
# TSan has an operator new that cannot be replaced.
if(NOT FERRULE_SANITIZE STREQUAL "thread")
  add_executable(allocation_test allocation_test.cpp)
  list(APPEND programs allocation_test)
endif()

include(GoogleTest)
foreach(program ${programs})
  target_link_libraries(${program} PRIVATE test_harness)
  add_dependencies(${program} ferrule_plugins)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endforeach()

# See src/backends/cpu/kernels/simd.h. Sanitizers add shared symbols of their own.
if(TARGET kernels_avx512 AND NOT FERRULE_SANITIZE)
  add_test(NAME kernels_share_no_code COMMAND_EXPAND_LISTS
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_no_shared_code.sh ${CMAKE_NM}
            $<TARGET_OBJECTS:kernels_avx2> $<TARGET_OBJECTS:kernels_avx512>)
endif()
