# One source for every instruction set: this folder is compiled once for each, into a namespace of
# that name. See simd.h for what the code here may therefore not do.

file(GLOB kernel_sources CONFIGURE_DEPENDS *.cpp)

function(add_kernels isa)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_link_libraries(kernels_${isa} PRIVATE ferrule_headers)
  target_include_directories(kernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  # Highway distrusts its emulated vectors on GCC 12.2 for a bug in integer products, not used here.
  target_compile_definitions(kernels_${isa} PRIVATE
    FERRULE_ISA=${isa} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES HWY_BROKEN_EMU128=0)
  # Without contraction, the bits of a result do not depend on which variant of a loop computed it.
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=off -fno-math-errno ${ARGN})
  if(FERRULE_SANITIZE)
    # Highway's assertions would need its compiled library.
    target_compile_definitions(kernels_${isa} PRIVATE HWY_IS_DEBUG_BUILD=0)
  else()
    target_compile_options(kernels_${isa} PRIVATE -O3)
  endif()
  target_sources(ferrule PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Highway 1.0 marks all its NEON functions so. None that is used here needs the extension.
  set(portable_flags -march=armv8-a+crypto)
  # GCC's first scheduling pass hoists loads until a whole tile no longer fits in the registers.
  list(APPEND portable_flags $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
add_kernels(portable ${portable_flags})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mf16c)
  add_kernels(avx2 ${avx2_flags})
  add_kernels(avx512 ${avx2_flags} -mavx512f -mavx512vl -mavx512dq -mavx512bw -mavx512cd)
endif()
