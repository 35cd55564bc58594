if(TARGET drover::torch)
  drover_add_suite(torch_nn guard.cpp layers.cpp optimisers.cpp steps.cpp vocabulary.cpp TORCH)
  target_compile_options(torch_nn_tests PRIVATE -Wno-psabi)
  target_compile_definitions(torch_nn_tests
    PRIVATE "TRAINED_MODEL_SCRIPT=\"${CMAKE_CURRENT_SOURCE_DIR}/trained_model.py\"")
endif()
