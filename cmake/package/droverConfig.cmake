# find_package(drover [COMPONENTS torch cuda]) gives drover::drover, drover::runtime,
# drover::precompiled, and a target of the same name for each component. With torch comes
# drover::torch_runtime.

if(CMAKE_VERSION VERSION_LESS 3.25)
  set(drover_FOUND FALSE)
  set(drover_NOT_FOUND_MESSAGE "drover needs CMake 3.25 or later.")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/core.cmake")
if(drover_core_MISSING)
  set(drover_FOUND FALSE)
  set(drover_NOT_FOUND_MESSAGE "${drover_core_MISSING}")
  return()
endif()
include("${CMAKE_CURRENT_LIST_DIR}/droverTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/runtime.cmake")

# LibTorch goes first, because a CUDA build of it chooses the toolkit.
set(drover_components ${drover_FIND_COMPONENTS})
if(drover_components)
  list(SORT drover_components ORDER DESCENDING)
endif()
foreach(drover_component IN LISTS drover_components)
  if(drover_component MATCHES "^(torch|cuda)$")
    include("${CMAKE_CURRENT_LIST_DIR}/${drover_component}.cmake")
  else()
    set(drover_${drover_component}_MISSING
      "drover has no component \"${drover_component}\". It has \"torch\" and \"cuda\".")
  endif()

  set(drover_${drover_component}_FOUND TRUE)
  if(drover_${drover_component}_MISSING)
    set(drover_${drover_component}_FOUND FALSE)
    if(drover_FIND_REQUIRED_${drover_component})
      set(drover_FOUND FALSE)
      string(APPEND drover_NOT_FOUND_MESSAGE "${drover_${drover_component}_MISSING}\n")
    elseif(NOT drover_FIND_QUIETLY)
      message(STATUS "${drover_${drover_component}_MISSING}")
    endif()
  endif()
endforeach()
unset(drover_components)
