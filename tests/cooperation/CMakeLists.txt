drover_add_suite(cooperation main.cpp channels.cpp feeds.cpp gangs.cpp kills.cpp)
# Most of each source's compile time is the pool itself, so they share it.
set_target_properties(cooperation_tests PROPERTIES UNITY_BUILD ON)

if(TARGET drover::cuda)
  target_sources(cooperation_tests PRIVATE gpus.cpp)
  target_link_libraries(cooperation_tests PRIVATE drover::simulator)
endif()
