# ./dev soak builds and runs these.
add_executable(soak_stacks EXCLUDE_FROM_ALL stacks.cpp)
target_link_libraries(soak_stacks PRIVATE drover::runtime)

if(TARGET drover::torch)
  add_executable(soak_fits EXCLUDE_FROM_ALL fits.cpp)
  drover_use_torch(soak_fits)
endif()
