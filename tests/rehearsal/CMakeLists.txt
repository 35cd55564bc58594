# Runs a CUDA build of LibTorch on the simulated driver; rehearse.cpp describes its use.
if(NOT TARGET drover_torch_cuda)
  return()
endif()

add_library(rehearsal_operators MODULE operators.cpp recurrent_cells.cpp)
drover_compile_as_one(rehearsal_operators)
target_link_libraries(rehearsal_operators PRIVATE drover_torch_cuda simulated_cuda)

# Nothing refers to NVML, which is linked so that it is found by its name.
add_library(rehearsal_runtime MODULE runtime.cpp)
target_link_libraries(rehearsal_runtime PRIVATE
  drover::cuda -Wl,--no-as-needed simulated_cuda simulated_nvml)
target_compile_definitions(rehearsal_runtime
  PRIVATE "OPERATORS_LIBRARY=\"$<TARGET_FILE:rehearsal_operators>\"")
add_dependencies(rehearsal_runtime rehearsal_operators)

add_executable(rehearse rehearse.cpp)
target_link_libraries(rehearse PRIVATE drover::cuda)
target_compile_definitions(rehearse PRIVATE "RUNTIME_LIBRARY=\"$<TARGET_FILE:rehearsal_runtime>\"")
add_dependencies(rehearse rehearsal_runtime)

foreach(target IN ITEMS rehearsal_operators rehearsal_runtime rehearse)
  target_include_directories(${target} PRIVATE ..)
  target_link_libraries(${target} PRIVATE drover_warnings)
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()

# The suite `rehearsal` is torch_gpu on the simulated card.
add_custom_target(rehearsal_tests ALL)
add_dependencies(rehearsal_tests rehearse torch_gpu_tests)
add_test(NAME rehearsal COMMAND rehearse $<TARGET_FILE:torch_gpu_tests>)
add_dependencies(torch_suites rehearsal_tests)
set_tests_properties(rehearsal PROPERTIES LABELS torch
  ENVIRONMENT XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache)
