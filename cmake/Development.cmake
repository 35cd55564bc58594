# Settings for drover's own programs. None of this reaches a user's build.

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD 20) # spelt out, since clang-tidy's default may differ from the compiler's
set(CMAKE_CXX_EXTENSIONS OFF)

# Conda's GCC searches its prefix unasked, so CMake leaves that folder out of its commands.
# clang-tidy and clangd need it named.
if(CMAKE_EXPORT_COMPILE_COMMANDS AND NOT DROVER_BOOST_INCLUDE_DIR STREQUAL "/usr/include")
  list(APPEND CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES "${DROVER_BOOST_INCLUDE_DIR}")
endif()

add_library(drover_warnings INTERFACE)
target_compile_options(drover_warnings INTERFACE -Wall -Wextra -Wpedantic -Wconversion -Wshadow)

if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  # GCC's TSan warns of every fence. The probe of CUDA's driver takes its CUresult for an int.
  target_compile_options(drover_warnings INTERFACE
    $<IF:$<CXX_COMPILER_ID:GNU>,-Wno-tsan,-fno-sanitize=function>)
endif()

set(drover_without_torch drover::drover)
if(TARGET drover::cuda)
  set(drover_without_torch drover::cuda)
endif()

# Tests, examples and benchmarks all link drover::runtime. The packaging tests cover the default, in
# which each source compiles that for itself.
target_link_libraries(drover.runtime PUBLIC drover_warnings)
set_target_properties(drover.runtime PROPERTIES CXX_EXTENSIONS OFF
  EXPORT_COMPILE_COMMANDS "${CMAKE_EXPORT_COMPILE_COMMANDS}")

# Sweeps are most of the runtime, and the sanitizers often check only what lies below them. There they
# get a library of their own.
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/drover/runtime.hpp)
  file(STRINGS include/drover/runtime.hpp components REGEX "^#include <drover/")
  file(STRINGS include/drover/runtime.hpp sweeps REGEX "^#include <drover/sweep/")
  list(REMOVE_ITEM components ${sweeps})
  foreach(half IN ITEMS components sweeps)
    list(JOIN ${half} "\n" includes)
    file(CONFIGURE OUTPUT ${half}.cpp CONTENT "${includes}\n")
  endforeach()
  set_target_properties(drover.runtime PROPERTIES SOURCES "${PROJECT_BINARY_DIR}/components.cpp")
  add_library(sweep_runtime STATIC EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/sweeps.cpp")
  target_link_libraries(sweep_runtime PUBLIC drover::runtime)
endif()

# drover_compile_as_one(<target>)
# Most of a source's compile time is drover's headers, so the target's sources become one unit. GCC
# then takes each for a header, whose types should not be private.
function(drover_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${target} PRIVATE -Wno-unknown-warning-option -Wno-subobject-linkage)
endfunction()

set(DROVER_TEST_FLAGS "" CACHE STRING "Compiler options for the tests, as a list")

# The tests and the examples link drover::torch_runtime, and share its precompiled header. The
# benchmarks and the packaging tests cover the default.
if(TARGET drover::torch_runtime)
  target_compile_options(drover.torch_runtime PUBLIC ${DROVER_TEST_FLAGS})
  target_precompile_headers(drover.torch_runtime PRIVATE <drover/precompiled.hpp>)
  # A compiler cache cannot serve such sources, and would spend seconds in finding that out.
  set_target_properties(drover.torch_runtime PROPERTIES CXX_COMPILER_LAUNCHER "" CXX_EXTENSIONS OFF
    EXPORT_COMPILE_COMMANDS "${CMAKE_EXPORT_COMPILE_COMMANDS}" POSITION_INDEPENDENT_CODE OFF)
endif()

function(drover_use_torch target)
  target_link_libraries(${target} PRIVATE drover::torch_runtime)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM drover.torch_runtime)
    set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "")
  endif()
endfunction()

# With CMAKE_VERIFY_INTERFACE_HEADER_SETS, the target all_verify_interface_header_sets
# compiles alone each header that users may include.
function(drover_verify_headers name library)
  if(TARGET ${library} AND ARGN)
    add_library(${name} INTERFACE)
    target_sources(${name} INTERFACE FILE_SET HEADERS BASE_DIRS include FILES ${ARGN})
    target_link_libraries(${name} INTERFACE ${library} drover_warnings)
    target_compile_definitions(${name} INTERFACE DROVER_SEPARATE_COMPILATION DROVER_SEPARATE_TORCH)
  endif()
endfunction()

if(CMAKE_VERIFY_INTERFACE_HEADER_SETS)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" include/drover/*.hpp)
  # Every build compiles the two runtimes alone.
  list(FILTER headers EXCLUDE REGEX "/(exported|fit|nn|precompiled|runtime|torch|torch_runtime)\\.hpp$")
  drover_verify_headers(headers ${drover_without_torch} ${headers} include/drover/pool/async.hpp)
  drover_verify_headers(headers_with_torch drover::torch
    include/drover/exported.hpp include/drover/fit.hpp include/drover/nn.hpp
    include/drover/torch.hpp include/drover/torch/data_parallel.hpp)
endif()

# What the code for CUDA LibTorch is built with. Any LibTorch has the headers for it, which is enough
# for clang-tidy.
if(TARGET drover::torch AND (TARGET torch_cuda OR DROVER_LINT_CUDA))
  add_library(drover_torch_cuda INTERFACE)
  target_link_libraries(drover_torch_cuda INTERFACE drover::torch drover::cuda)
  if(NOT TARGET torch_cuda)
    target_compile_definitions(drover_torch_cuda
      INTERFACE DROVER_TORCH_CUDA C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
    target_link_libraries(drover.torch_runtime PRIVATE drover_torch_cuda)
  endif()
endif()
