if(TARGET drover::torch)
  drover_add_suite(torch_fit kills.cpp models.cpp searches.cpp TORCH)
  target_compile_definitions(torch_fit_tests PRIVATE "SUITE_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}\"")
endif()
