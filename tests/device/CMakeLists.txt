drover_add_suite(device_without_cuda without_cuda.cpp)

if(TARGET drover::cuda)
  add_library(device_transfers OBJECT transfers.cpp)
  target_link_libraries(device_transfers PUBLIC drover::cuda PRIVATE test_support)

  drover_add_suite(device discovery.cpp strictness.cpp LIBRARIES device_transfers drover::simulator)

  drover_add_suite(device_real $<TARGET_OBJECTS:device_transfers>)
  set_tests_properties(device_real PROPERTIES LABELS gpu)
endif()
