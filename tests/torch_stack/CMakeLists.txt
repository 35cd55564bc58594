if(TARGET drover::torch)
  drover_add_suite(torch_stack layers.cpp sweeps.cpp training.cpp TORCH)
endif()
