# Settings for drover's own programs. None of this reaches a user's build.

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD 20) # spelt out, since clang-tidy's default may differ from the compiler's
set(CMAKE_CXX_EXTENSIONS OFF)

add_library(drover_warnings INTERFACE)
target_compile_options(drover_warnings INTERFACE -Wall -Wextra -Wpedantic -Wconversion -Wshadow)

# drover_add_programs(<prefix>)
# Makes a target <prefix>_<name> of each <name>.cpp in this folder and, with LibTorch, in torch/.
function(drover_add_programs prefix)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp torch/*.cpp)
  foreach(source IN LISTS sources)
    set(library drover::drover)
    if(source MATCHES "^torch/")
      set(library drover::torch)
    elseif(TARGET drover::cuda)
      set(library drover::cuda)
    endif()
    if(TARGET ${library})
      cmake_path(GET source STEM name)
      add_executable(${prefix}_${name} ${source})
      target_link_libraries(${prefix}_${name} PRIVATE ${library} drover_warnings)
    endif()
  endforeach()
endfunction()
