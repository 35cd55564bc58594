drover_add_suite(sweep best_models.cpp copies.cpp damage.cpp mistakes.cpp parts.cpp stored.cpp sweeps.cpp)
target_compile_definitions(sweep_tests
  PRIVATE "READ_OUTPUTS_SCRIPT=\"${CMAKE_CURRENT_SOURCE_DIR}/read_outputs.py\"")
