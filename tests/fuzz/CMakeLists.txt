# ./run builds and links these with Clang. They are listed here so that clang-tidy sees them.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL
  exported.cpp journal.cpp messages.cpp npy.cpp npz.cpp safetensors.cpp)
target_include_directories(fuzz_targets PRIVATE ..)
target_link_libraries(fuzz_targets PRIVATE drover::runtime)
