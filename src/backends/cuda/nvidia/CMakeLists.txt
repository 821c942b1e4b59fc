# The CUDA runtime is linked in and hidden, and the other libraries are opened at run time. So the
# plug-in loads on any machine, and beside any other CUDA in the process.
add_ferrule_plugin(cuda)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ../*.cu)
add_cuda_sources(ferrule_cuda ${kernels})
target_include_directories(ferrule_cuda SYSTEM PRIVATE ${FERRULE_CUDA_INCLUDES})
target_compile_definitions(ferrule_cuda PRIVATE FERRULE_CUDA_FOLDERS="${FERRULE_CUDA_FOLDERS}")
set_target_properties(ferrule_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(ferrule_cuda PRIVATE
  ferrule_cuda_engine ${FERRULE_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
target_link_options(ferrule_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
