drover_add_suite(os limits.cpp memory_file.cpp)
