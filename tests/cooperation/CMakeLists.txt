drover_add_suite(cooperation main.cpp channels.cpp feeds.cpp gangs.cpp kills.cpp)

if(TARGET drover::cuda)
  target_sources(cooperation_tests PRIVATE gpus.cpp)
  target_link_libraries(cooperation_tests PRIVATE drover::simulator)
endif()
