# Defines drover::runtime and drover::precompiled, which shorten builds. The library is compiled in
# the user's tree, with the user's options, and only if something links it.

if(TARGET drover::runtime)
  return()
endif()

# The dots keep these names apart from any that a project has given its own targets.
add_library(drover.runtime STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_LIST_DIR}/runtime.cpp")
add_library(drover::runtime ALIAS drover.runtime)
target_compile_definitions(drover.runtime PUBLIC DROVER_SEPARATE_COMPILATION)
target_compile_features(drover.runtime PUBLIC cxx_std_20)
target_link_libraries(drover.runtime PUBLIC drover::drover)
set_target_properties(drover.runtime PROPERTIES
  POSITION_INDEPENDENT_CODE ON EXPORT_COMPILE_COMMANDS OFF CXX_SCAN_FOR_MODULES OFF)

add_library(drover.precompiled INTERFACE)
add_library(drover::precompiled ALIAS drover.precompiled)
target_link_libraries(drover.precompiled INTERFACE drover::runtime)
target_precompile_headers(drover.precompiled
  INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:<drover/precompiled.hpp$<ANGLE-R>>")
