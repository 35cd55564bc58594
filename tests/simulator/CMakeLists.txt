# A simulated NVIDIA driver; machine.hpp describes its use. To run a suite on it:
#
#   if(TARGET drover::cuda)
#     drover_add_suite(<name> <source>... LIBRARIES drover::simulator)
#   endif()
#
# CMake resolves the name when it generates, so the order of the folders does not matter.
add_library(host_launcher STATIC host_launcher.cpp)
target_include_directories(host_launcher PUBLIC ..)
target_link_libraries(host_launcher PRIVATE drover::drover drover_warnings ${CMAKE_DL_LIBS})
target_compile_definitions(host_launcher PRIVATE
  "HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\"" "HOST_KERNELS=\"${CMAKE_CURRENT_BINARY_DIR}/kernels\"")
set_target_properties(host_launcher PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

if(NOT TARGET drover::cuda)
  return()
endif()

set(folder ${CMAKE_CURRENT_BINARY_DIR}/driver)

function(drover_add_simulated_library target file source)
  add_library(${target} SHARED ${source})
  target_include_directories(${target} PRIVATE ..)
  target_link_libraries(${target} PRIVATE drover::cuda drover_warnings)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} SUFFIX .so.1 CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY $<1:${folder}>)
endfunction()

drover_add_simulated_library(simulated_cuda cuda cuda.cpp)
target_link_libraries(simulated_cuda PRIVATE host_launcher)
drover_add_simulated_library(simulated_nvml nvidia-ml nvml.cpp)

add_library(drover_simulator INTERFACE)
add_library(drover::simulator ALIAS drover_simulator)
add_dependencies(drover_simulator simulated_cuda simulated_nvml)
target_include_directories(drover_simulator INTERFACE ..)
target_link_libraries(drover_simulator INTERFACE drover::cuda)
# DT_RPATH, unlike DT_RUNPATH, comes before LD_LIBRARY_PATH and a real driver, and also applies to
# the dlopen that a sanitizer makes on the program's behalf.
target_link_options(drover_simulator INTERFACE LINKER:--disable-new-dtags LINKER:-rpath,${folder})
