# The kernels' own source, compiled for the host against this folder's stand-ins for CUDA's headers.
# Whatever links it must also link ferrule_cuda_engine.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cuda/*.cu)
add_library(cuda_simulator STATIC fiber.cpp halves.cpp simulator.cpp ${kernels})
target_include_directories(cuda_simulator PRIVATE .)
target_link_libraries(cuda_simulator PUBLIC ferrule ferrule_headers)
set_target_properties(cuda_simulator PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-O1;-Wno-unknown-pragmas;$<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>;-fno-strict-aliasing;-ffp-contract=off")
# A sanitizer would take a switch of stacks for the end of the one that is left.
set_source_files_properties(fiber.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
