find_package(Catch2 3.8 REQUIRED) # in earlier ones, four failures exit like a skipped suite

set(DROVER_TEST_ARGUMENTS "" CACHE STRING "Catch2 arguments for every suite, as a list")
set(DROVER_TEST_ADDR2LINE "${CMAKE_ADDR2LINE}" CACHE STRING "What names stack frames in the tests")
add_compile_options(${DROVER_TEST_FLAGS})

add_library(test_support OBJECT support/watchdog.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC drover::runtime Catch2::Catch2WithMain)

# Each builds what the tests with its label need: `ctest -L torch`, `ctest -L gpu`.
add_custom_target(torch_suites)
add_custom_target(gpu_suites)

# drover_add_suite(<name> <source>... [TORCH] [LIBRARIES <target>...])
# One Catch2 program, <name>_tests. A suite that starts workers supplies its own main.
function(drover_add_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 arg TORCH "" LIBRARIES)
  add_executable(${name}_tests ${arg_UNPARSED_ARGUMENTS})
  drover_compile_as_one(${name}_tests)
  target_link_libraries(${name}_tests PRIVATE ${arg_LIBRARIES} test_support)
  if(TARGET sweep_runtime AND name MATCHES "^(report|search|sweep|tuning)$")
    target_link_libraries(${name}_tests PRIVATE sweep_runtime)
  endif()
  if(arg_TORCH)
    drover_use_torch(${name}_tests)
  endif()
  add_test(NAME ${name} COMMAND ${name}_tests ${DROVER_TEST_ARGUMENTS})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 4)

  cmake_language(DEFER CANCEL_CALL finish)
  cmake_language(DEFER ID finish CALL drover_finish_folder)
endfunction()

# Builds the main example with a suite, and gives the suite its path as LSTM_PROGRAM.
function(drover_runs_main_example name)
  target_compile_definitions(${name}_tests PRIVATE "LSTM_PROGRAM=\"$<TARGET_FILE:example_lstm>\"")
  add_dependencies(${name}_tests example_lstm)
endfunction()

# Runs at the end of a suite's folder, when all its tests and their labels are known.
function(drover_finish_folder)
  get_directory_property(tests TESTS)
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(excluded ${target} EXCLUDE_FROM_ALL)
    if(excluded)
      # It must not compile, so neither a build nor clang-tidy should try.
      list(REMOVE_ITEM targets ${target})
      set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
  endforeach()
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)

  foreach(test IN LISTS tests)
    if(NOT DROVER_TEST_ADDR2LINE MATCHES "^$|NOTFOUND$")
      set_property(TEST ${test} APPEND
        PROPERTY ENVIRONMENT_MODIFICATION "ADDR2LINE=set:${DROVER_TEST_ADDR2LINE}")
    endif()
    if(folder MATCHES "^torch")
      set_property(TEST ${test} APPEND PROPERTY LABELS torch)
    endif()
    get_test_property(${test} LABELS labels)
    if(torch IN_LIST labels)
      add_dependencies(torch_suites ${targets})
    endif()
    if(gpu IN_LIST labels AND TARGET ${test}_tests)
      add_dependencies(gpu_suites ${test}_tests)
    endif()
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
