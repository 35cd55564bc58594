# The first error for each of the usual mistakes must name its fix. Most of the cost is reading the
# headers, so add a mistake to one of these sources and not to a new one.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR CMAKE_CXX_FLAGS MATCHES -fsanitize)
  return() # check.cmake reads GCC's messages, and a sanitizer would change none of them
endif()

function(expect_errors name)
  set(target mistaken_${name})
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(${target} PRIVATE drover::runtime)
  target_compile_options(${target} PRIVATE -fsyntax-only -w -fdiagnostics-plain-output)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME ${target}_are_explained
    COMMAND ${CMAKE_COMMAND} "-DBUILD_DIR=${CMAKE_BINARY_DIR}" -DTARGET=${target}
      "-DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/${name}.cpp" -P "${CMAKE_CURRENT_SOURCE_DIR}/check.cmake")
  set_tests_properties(${target}_are_explained PROPERTIES RESOURCE_LOCK build)
endfunction()

expect_errors(sweeps)
if(TARGET drover::torch)
  expect_errors(checkpoints)
  drover_use_torch(mistaken_checkpoints)
endif()
