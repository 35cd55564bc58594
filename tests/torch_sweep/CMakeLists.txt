if(TARGET drover::torch)
  drover_add_suite(torch_sweep checkpoints.cpp continuations.cpp random_programs.cpp stops.cpp
    stored.cpp TORCH)
  target_compile_definitions(torch_sweep_tests
    PRIVATE "BEST_MODEL_SCRIPT=\"${CMAKE_CURRENT_SOURCE_DIR}/best_model.py\"")
endif()
