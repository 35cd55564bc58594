drover_add_suite(report names.cpp page.cpp runs.cpp steps.cpp tables.cpp)
target_compile_definitions(report_tests PRIVATE "REPORT_SCRIPTS=\"${CMAKE_CURRENT_SOURCE_DIR}\"")
