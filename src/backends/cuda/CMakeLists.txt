# The engine is plain C++ and builds everywhere, so the tests can run it on a simulated card. The
# plug-in adds nvidia/ and the .cu files, where nvcc and the headers of cuDNN and cuBLASLt are found.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/backends/cuda/nvidia/")
if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/planner/planner.cpp)
  list(FILTER sources EXCLUDE REGEX "/device/backend.cpp")
endif()
add_library(ferrule_cuda_engine OBJECT EXCLUDE_FROM_ALL card.h ${sources})
set_target_properties(ferrule_cuda_engine PROPERTIES LINKER_LANGUAGE CXX
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(ferrule_cuda_engine PUBLIC ferrule ferrule_headers)

include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)
if(FERRULE_CUDA_FOUND AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/planner/planner.cpp
   AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/kernels/launch.cu)
  add_subdirectory(nvidia)
endif()
