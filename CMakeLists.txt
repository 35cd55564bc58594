cmake_minimum_required(VERSION 3.25)
project(drover VERSION 0.1.0 DESCRIPTION "Train many models at once on one dataset" LANGUAGES CXX)

# Inside another project, drover uses LibTorch if that project has found it.
set(torch_by_default OFF)
if(PROJECT_IS_TOP_LEVEL OR TARGET torch)
  set(torch_by_default ON)
endif()
option(DROVER_WITH_TORCH "Provide drover::torch, which needs LibTorch" ${torch_by_default})
option(DROVER_BUILD_TESTS "Build drover's tests" ${PROJECT_IS_TOP_LEVEL})
option(DROVER_BUILD_EXAMPLES "Build drover's examples" ${PROJECT_IS_TOP_LEVEL})
option(DROVER_BUILD_BENCHMARKS "Build drover's benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(DROVER_INSTALL "Install drover's headers and CMake package" ${PROJECT_IS_TOP_LEVEL})

set(drover_TARGET_SCOPE GLOBAL) # a parent project sees the targets that cmake/package defines

include(cmake/package/core.cmake)
if(drover_core_MISSING)
  message(FATAL_ERROR "${drover_core_MISSING}")
endif()

add_library(drover INTERFACE)
add_library(drover::drover ALIAS drover)
target_include_directories(drover INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(drover INTERFACE cxx_std_20)
target_link_libraries(drover INTERFACE drover::dependencies)
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(drover PROPERTIES SYSTEM ON)
endif()

include(cmake/package/runtime.cmake)

if(DROVER_WITH_TORCH)
  include(cmake/package/torch.cmake)
  if(drover_torch_MISSING)
    message(FATAL_ERROR "${drover_torch_MISSING} To go without, pass -DDROVER_WITH_TORCH=OFF.")
  endif()
endif()

include(cmake/package/cuda.cmake)
if(drover_cuda_MISSING)
  message(STATUS "${drover_cuda_MISSING} There is no drover::cuda.")
endif()

if(DROVER_INSTALL)
  include(cmake/Install.cmake)
endif()

if(DROVER_BUILD_TESTS OR DROVER_BUILD_EXAMPLES OR DROVER_BUILD_BENCHMARKS)
  include(cmake/Development.cmake)
endif()
if(DROVER_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(DROVER_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks EXCLUDE_FROM_ALL) # built by name, when they are to be run
endif()
if(DROVER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
