# Builds TARGET in BUILD_DIR. For each line of SOURCE that ends in "// error: TEXT", the first error
# that GCC traces to that line must be a message of drover's that contains TEXT. No other line may
# have an error. A template fails only once, so each mistake needs types of its own.
cmake_minimum_required(VERSION 3.25)

function(split_lines result text)
  string(REGEX REPLACE "[][;\\]" " " text "${text}") # which would confuse a list
  string(REPLACE "\n" ";" text "${text}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

set(ENV{LC_ALL} C)
execute_process(COMMAND ${CMAKE_COMMAND} --build "${BUILD_DIR}" --target ${TARGET}
  OUTPUT_VARIABLE output ERROR_VARIABLE output)

cmake_path(GET SOURCE FILENAME name)
set(cause 0) # the line of SOURCE that the compiler named last
split_lines(lines "${output}")
foreach(line IN LISTS lines)
  if(line MATCHES "/${name}:([0-9]+):[0-9]+: +(required from here|error: )")
    set(cause ${CMAKE_MATCH_1})
  endif()
  if(NOT DEFINED first_${cause} AND line MATCHES "error: (.*)")
    set(first_${cause} "${CMAKE_MATCH_1}")
  endif()
endforeach()

set(problems "")
set(number 0)
file(READ "${SOURCE}" text)
split_lines(lines "before the first line\n${text}")
foreach(line IN LISTS lines)
  set(first "${first_${number}}")
  if(line MATCHES "// error: (.+)")
    set(wanted "${CMAKE_MATCH_1}")
    string(FIND "${first}" "${wanted}" place)
    if(place EQUAL -1 OR NOT first MATCHES "^static assertion failed: drover: ")
      string(APPEND problems "${name}:${number}: wanted \"${wanted}\", but got \"${first}\"\n")
    endif()
  elseif(DEFINED first_${number})
    string(APPEND problems "${name}:${number}: wanted no error, but got \"${first}\"\n")
  endif()
  math(EXPR number "${number} + 1")
endforeach()

if(problems)
  message("${output}")
  message(FATAL_ERROR "${problems}")
endif()
