# cmake -DINCLUDE_DIR=<the folder that holds drover/> -P CheckLayers.cmake
# Fails if a header includes a later layer than its own, or LibTorch from outside torch/.

cmake_minimum_required(VERSION 3.25)

set(layers kernels os io device arena pool prefetch sweep torch)

# A path under drover/ belongs to the layer that its folder or its umbrella header names.
# drover.hpp and runtime.hpp gather what needs no LibTorch, and nn.hpp a part of torch.
function(rank_of path result)
  string(REGEX MATCH "^[^/.]+" layer "${path}")
  if(layer MATCHES "^(drover|runtime)$")
    set(layer sweep)
  elseif(layer STREQUAL "nn")
    set(layer torch)
  endif()
  list(FIND layers "${layer}" rank)
  if(rank EQUAL -1)
    message(SEND_ERROR "drover/${path} belongs to no layer")
  endif()
  set(${result} ${rank} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE headers RELATIVE "${INCLUDE_DIR}/drover" "${INCLUDE_DIR}/drover/*.hpp")
if(NOT headers)
  message(FATAL_ERROR "There are no headers in ${INCLUDE_DIR}/drover")
endif()
foreach(header IN LISTS headers)
  rank_of("${header}" own)
  file(STRINGS "${INCLUDE_DIR}/drover/${header}" includes REGEX "^ *# *include")
  foreach(line IN LISTS includes)
    if(line MATCHES "<drover/([^>]+)>")
      set(included "${CMAKE_MATCH_1}")
      rank_of("${included}" other)
      if(other GREATER own)
        message(SEND_ERROR "${header} includes a later layer: ${included}")
      endif()
    elseif(line MATCHES "<(torch|ATen|c10)/" AND NOT header MATCHES "^torch[/.]")
      message(SEND_ERROR "${header} includes LibTorch")
    elseif(line MATCHES "include *\"")
      message(SEND_ERROR "${header} includes by a relative path")
    endif()
  endforeach()
endforeach()
