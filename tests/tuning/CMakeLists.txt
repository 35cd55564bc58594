drover_add_suite(tuning earned.cpp edits.cpp kills.cpp longer.cpp objectives.cpp population.cpp reading.cpp
  repeats.cpp stacks.cpp stored.cpp time_limit.cpp)

add_library(stale_attributes MODULE stale_attributes.cpp)
target_link_libraries(stale_attributes PRIVATE drover_warnings ${CMAKE_DL_LIBS})
add_dependencies(tuning_tests stale_attributes)
set(preloaded $<TARGET_FILE:stale_attributes>)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  set(preloaded "") # a sanitizer's own library must come first
endif()
target_compile_definitions(tuning_tests PRIVATE "STALE_ATTRIBUTES=\"${preloaded}\"")
