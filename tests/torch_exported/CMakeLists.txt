if(TARGET drover::torch)
  drover_add_suite(torch_exported agreement.cpp refusals.cpp sizes.cpp trials.cpp
    LIBRARIES drover::torch_runtime)
  target_compile_options(torch_exported_tests PRIVATE -Wno-psabi)
  target_compile_definitions(torch_exported_tests
    PRIVATE "SUITE_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}\"")
  if(TARGET example_lstm)
    target_sources(torch_exported_tests PRIVATE command.cpp)
    drover_runs_main_example(torch_exported)
  endif()
endif()
