# Backends that link an engine are libraries of their own, which libferrule finds beside itself.

add_custom_target(ferrule_plugins)

# Builds libferrule_NAME.so as the target ferrule_NAME, from the sources given or else all of the
# current folder's.
function(add_ferrule_plugin name)
  set(target ferrule_${name})
  set(sources ${ARGN})
  if(NOT sources)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(${target} MODULE ${sources})
  target_link_libraries(${target} PRIVATE ferrule ferrule_headers)
  target_compile_definitions(${target} PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/src
    INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(ferrule_plugins ${target})
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION ferrule COMPONENT python)
  else()
    install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endfunction()
