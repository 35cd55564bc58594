if(TARGET drover::torch)
  drover_add_suite(torch_prefetch batches.cpp TORCH)

  # With a GPU the other cases use it too; this one is skipped without.
  add_test(NAME torch_prefetch_real COMMAND torch_prefetch_tests [gpu])
  set_tests_properties(torch_prefetch_real PROPERTIES LABELS gpu SKIP_RETURN_CODE 4)
  add_dependencies(gpu_suites torch_prefetch_tests)
endif()
