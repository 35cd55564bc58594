# These are skipped unless there is a GPU, or they run under tests/rehearsal.
if(NOT TARGET drover_torch_cuda)
  return()
endif()

# It compiles the parts of drover that need LibTorch for itself, which is quicker for one program.
drover_add_suite(torch_gpu main.cpp exported.cpp memory.cpp recurrent.cpp rehearsal.cpp stacks.cpp steps.cpp
  LIBRARIES drover_torch_cuda)
set_tests_properties(torch_gpu PROPERTIES LABELS gpu)

if(TARGET example_lstm)
  drover_add_suite(lstm_example_gpu example.cpp LIBRARIES drover::cuda)
  drover_runs_main_example(lstm_example_gpu)
  set_tests_properties(lstm_example_gpu PROPERTIES LABELS gpu)
endif()
