# clang-tidy spends ten seconds on any source that includes LibTorch. So it reads the short examples
# as one, each in a namespace. Nothing builds this.
if(NOT TARGET drover::torch OR NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  return()
endif()

file(GLOB examples CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/examples/torch/*.cpp")
list(FILTER examples EXCLUDE REGEX "/lstm\\.cpp$")
set(includes "")
set(programs "")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${examples})
foreach(example IN LISTS examples)
  file(STRINGS "${example}" lines REGEX "^#include")
  list(APPEND includes ${lines})
  cmake_path(GET example STEM name)
  string(APPEND programs "namespace { namespace ${name}_example {\n#include \"${example}\"\n"
    "[[maybe_unused]] constexpr auto* entry = &main;\n} }\n")
endforeach()
list(REMOVE_DUPLICATES includes)
list(JOIN includes "\n" includes)
set(joined "${PROJECT_BINARY_DIR}/examples/torch_examples.cpp") # away from the tests' laxer checks
set(pragma "#pragma GCC diagnostic ignored \"-Wreturn-type\"") # only the true main may omit it
file(CONFIGURE OUTPUT "${joined}" CONTENT "@includes@\n@pragma@\n@programs@" @ONLY)

add_library(torch_examples OBJECT EXCLUDE_FROM_ALL "${joined}")
target_include_directories(torch_examples PRIVATE "${PROJECT_SOURCE_DIR}/examples/torch")
target_link_libraries(torch_examples PRIVATE drover::torch_runtime)
