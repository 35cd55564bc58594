# The example checks its own result, which spares a second program built with LibTorch.
if(TARGET example_data_parallel)
  add_test(NAME data_parallel COMMAND example_data_parallel)
  set_tests_properties(data_parallel PROPERTIES LABELS torch TIMEOUT 240)
  add_custom_target(data_parallel_tests ALL DEPENDS example_data_parallel)
  add_dependencies(torch_suites example_data_parallel)
endif()
