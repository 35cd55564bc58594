drover_add_suite(arena
  archives.cpp damage.cpp loading.cpp memory.cpp python_formats.cpp saving.cpp views.cpp)
target_compile_definitions(arena_tests
  PRIVATE "PYTHON_FORMATS_SCRIPT=\"${CMAKE_CURRENT_SOURCE_DIR}/python_formats.py\"")
