if(TARGET drover::cuda)
  add_library(prefetch_delivery OBJECT delivery.cpp)
  target_link_libraries(prefetch_delivery PUBLIC drover::cuda PRIVATE test_support)

  drover_add_suite(prefetch_device conduct.cpp LIBRARIES prefetch_delivery drover::simulator)

  drover_add_suite(prefetch_device_real $<TARGET_OBJECTS:prefetch_delivery>)
  set_tests_properties(prefetch_device_real PROPERTIES LABELS gpu)
endif()
