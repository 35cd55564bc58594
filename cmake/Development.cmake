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

set(drover_without_torch drover::drover)
if(TARGET drover::cuda)
  set(drover_without_torch drover::cuda)
endif()

# drover_add_programs(<prefix>)
# Makes a target <prefix>_<name> of each <name>.cpp in this folder and, with LibTorch, in torch/.
function(drover_add_programs prefix)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp torch/*.cpp)
  foreach(source IN LISTS sources)
    set(library ${drover_without_torch})
    if(source MATCHES "^torch/")
      set(library drover::torch)
    endif()
    if(TARGET ${library})
      cmake_path(GET source STEM name)
      add_executable(${prefix}_${name} ${source})
      target_link_libraries(${prefix}_${name} PRIVATE ${library} drover_warnings)
    endif()
  endforeach()
endfunction()

# With CMAKE_VERIFY_INTERFACE_HEADER_SETS, the target all_verify_interface_header_sets
# compiles each public header alone.
function(drover_verify_headers name library)
  if(TARGET ${library} AND ARGN)
    add_library(${name} INTERFACE)
    target_sources(${name} INTERFACE FILE_SET HEADERS BASE_DIRS include FILES ${ARGN})
    target_link_libraries(${name} INTERFACE ${library} drover_warnings)
  endif()
endfunction()

if(CMAKE_VERIFY_INTERFACE_HEADER_SETS)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" include/*.hpp)
  list(FILTER headers EXCLUDE REGEX /detail/)
  set(torch_headers ${headers})
  list(FILTER torch_headers INCLUDE REGEX "^include/drover/torch")
  list(FILTER headers EXCLUDE REGEX "^include/drover/torch")
  drover_verify_headers(headers ${drover_without_torch} ${headers})
  drover_verify_headers(torch_headers drover::torch ${torch_headers})
endif()
