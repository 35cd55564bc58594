# It is skipped unless there is a GPU, or it runs under tests/rehearsal.
if(TARGET drover_torch_cuda)
  drover_add_suite(torch_gpu main.cpp memory.cpp rehearsal.cpp steps.cpp LIBRARIES drover_torch_cuda)
  target_sources(torch_gpu_tests PRIVATE exported.cpp stacks.cpp)
  set_tests_properties(torch_gpu PROPERTIES LABELS gpu)
endif()
