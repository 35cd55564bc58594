add_library(pool_library SHARED library.cpp)
target_link_libraries(pool_library PRIVATE drover::drover drover_warnings)
set_target_properties(pool_library PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

drover_add_suite(pool main.cpp failures.cpp forks.cpp isolation.cpp many_files.cpp programs.cpp
  sharing.cpp submitting.cpp surroundings.cpp values.cpp  LIBRARIES pool_library)
target_compile_options(pool_tests PRIVATE -g1) # a test looks for a line in a stack trace

add_library(pointer_argument OBJECT EXCLUDE_FROM_ALL pointer_argument.cpp)
target_link_libraries(pointer_argument PRIVATE drover::runtime)
add_test(NAME pointer_argument_is_refused
  COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target pointer_argument)
set_tests_properties(pointer_argument_is_refused PROPERTIES
  PASS_REGULAR_EXPRESSION "this type cannot cross between processes" RESOURCE_LOCK build)
