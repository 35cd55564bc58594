drover_add_suite(scheduler scheduler.cpp)
