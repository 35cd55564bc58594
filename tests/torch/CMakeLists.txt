if(TARGET drover::torch)
  drover_add_suite(torch tasks.cpp tensors.cpp TORCH)
  target_compile_definitions(torch_tests
    PRIVATE "PYTHON_MODEL_SCRIPT=\"${CMAKE_CURRENT_SOURCE_DIR}/python_model.py\"")
endif()

if(TARGET example_lstm)
  drover_add_suite(lstm_example lstm_example.cpp)
  drover_runs_main_example(lstm_example)
endif()
