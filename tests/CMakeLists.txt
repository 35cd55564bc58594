find_package(Catch2 3 REQUIRED)

add_library(test_support OBJECT support/watchdog.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC drover::drover drover_warnings Catch2::Catch2WithMain)

# drover_add_suite(<name> <source>... [LIBRARIES <target>...])
# One Catch2 program, <name>_tests. A suite that starts workers supplies its own main.
function(drover_add_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LIBRARIES)
  add_executable(${name}_tests ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name}_tests PRIVATE test_support ${arg_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
