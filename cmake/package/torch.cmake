# Defines drover::torch and drover::torch_runtime, or sets drover_torch_MISSING. Whether LibTorch is
# a CUDA build is decided here, on the user's machine, so one installed drover serves both kinds.

unset(drover_torch_MISSING)
if(TARGET drover::torch)
  return()
endif()

set(drover_OLDEST_TORCH 2.8) # the first with c10::AcceleratorError

set(drover_LIBTORCH torch)
if(TARGET libtorch::libtorch AND NOT TARGET torch)
  set(drover_LIBTORCH libtorch::libtorch) # ConanCenter's name for it
elseif(NOT TARGET torch)
  find_package(Torch QUIET)
endif()
if(NOT TARGET ${drover_LIBTORCH})
  set(drover_torch_MISSING "drover's component \"torch\" needs LibTorch, which was not found. \
Add LibTorch's folder to CMAKE_PREFIX_PATH; for PyTorch's wheel, that is \
torch.utils.cmake_prefix_path.")
  return()
endif()
if(Torch_VERSION AND Torch_VERSION VERSION_LESS drover_OLDEST_TORCH)
  set(drover_torch_MISSING "drover's component \"torch\" needs LibTorch ${drover_OLDEST_TORCH} or \
later, but ${Torch_DIR} is ${Torch_VERSION}. Set Torch_DIR to a newer one.")
  return()
endif()
if(TARGET torch_cuda)
  include("${CMAKE_CURRENT_LIST_DIR}/cuda.cmake")
  if(drover_cuda_MISSING)
    set(drover_torch_MISSING "LibTorch is a CUDA build, so drover's component \"torch\" needs the \
component \"cuda\". ${drover_cuda_MISSING}")
    return()
  endif()
endif()

add_library(drover::torch INTERFACE IMPORTED ${drover_TARGET_SCOPE})
# The libtorch.so of PyTorch's wheel exports parts of the C++ runtime, among them a
# std::filesystem::remove_all that crashes, so the real runtime must be found first.
target_link_libraries(drover::torch INTERFACE stdc++)
# LibTorch precedes drover, so that its headers win over another copy that shares Boost's prefix.
target_link_libraries(drover::torch INTERFACE ${drover_LIBTORCH} drover::drover)
if(TARGET torch_cuda)
  target_compile_definitions(drover::torch INTERFACE DROVER_TORCH_CUDA)
  # No symbol refers to libtorch_cuda, which registers its kernels as it loads. A linker in
  # as-needed mode would drop it, and the program would quietly have no GPU.
  target_link_libraries(drover::torch INTERFACE
    "-Wl,--push-state,--no-as-needed,\"$<TARGET_FILE:torch_cuda>\",--pop-state"
    c10_cuda drover::cuda)
endif()

# As drover::runtime, for the code that needs LibTorch.
add_library(drover.torch_runtime STATIC EXCLUDE_FROM_ALL
  "${CMAKE_CURRENT_LIST_DIR}/torch_runtime.cpp")
add_library(drover::torch_runtime ALIAS drover.torch_runtime)
target_compile_definitions(drover.torch_runtime PUBLIC DROVER_SEPARATE_TORCH)
target_link_libraries(drover.torch_runtime PUBLIC drover::torch drover::runtime)
set_target_properties(drover.torch_runtime PROPERTIES
  POSITION_INDEPENDENT_CODE ON EXPORT_COMPILE_COMMANDS OFF CXX_SCAN_FOR_MODULES OFF)
