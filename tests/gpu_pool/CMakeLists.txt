if(TARGET drover::cuda)
  add_library(gpu_pool_main OBJECT main.cpp)
  target_link_libraries(gpu_pool_main PUBLIC drover::cuda PRIVATE test_support)

  drover_add_suite(gpu_pool $<TARGET_OBJECTS:gpu_pool_main> placement.cpp booking.cpp
    LIBRARIES drover::simulator)

  drover_add_suite(gpu_pool_real $<TARGET_OBJECTS:gpu_pool_main>)
  set_tests_properties(gpu_pool_real PROPERTIES LABELS gpu)
endif()
