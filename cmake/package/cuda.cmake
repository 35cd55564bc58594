# Defines drover::cuda, or sets drover_cuda_MISSING. drover loads the driver and NVML at run time,
# so it needs two of the CUDA Toolkit's headers and neither its compiler nor its libraries.

unset(drover_cuda_MISSING)
if(TARGET drover::cuda)
  return()
endif()

function(drover_find_cuda_header variable header)
  set(suffixes include targets/x86_64-linux/include targets/sbsa-linux/include)
  # The toolkit that the user or LibTorch chose comes before any other.
  find_path(${variable} ${header}
    HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT
    PATH_SUFFIXES ${suffixes}
    NO_DEFAULT_PATH)
  find_path(${variable} ${header}
    PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda
    PATH_SUFFIXES ${suffixes}
    DOC "The folder that holds ${header}")
  mark_as_advanced(${variable})
endfunction()
drover_find_cuda_header(DROVER_CUDA_INCLUDE_DIR cuda.h)
drover_find_cuda_header(DROVER_NVML_INCLUDE_DIR nvml.h)

if(EXISTS "${DROVER_CUDA_INCLUDE_DIR}/cuda.h" AND EXISTS "${DROVER_NVML_INCLUDE_DIR}/nvml.h")
  add_library(drover::cuda INTERFACE IMPORTED ${drover_TARGET_SCOPE})
  target_include_directories(drover::cuda
    INTERFACE "${DROVER_CUDA_INCLUDE_DIR}" "${DROVER_NVML_INCLUDE_DIR}")
  target_compile_definitions(drover::cuda INTERFACE DROVER_WITH_CUDA)
  target_link_libraries(drover::cuda INTERFACE drover::drover)
else()
  set(drover_cuda_MISSING "drover's component \"cuda\" needs the CUDA Toolkit's cuda.h and nvml.h, \
which were not found. Set CUDAToolkit_ROOT to the toolkit's folder.")
endif()
