# ./run builds this. It is listed here so that clang-tidy sees it.
add_library(soak OBJECT EXCLUDE_FROM_ALL soak.cpp)
target_link_libraries(soak PRIVATE drover::runtime)
