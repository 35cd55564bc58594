if(TARGET drover::torch)
  drover_add_suite(torch_stack groups.cpp TORCH)
endif()
