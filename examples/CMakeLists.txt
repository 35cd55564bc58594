drover_add_programs(example)

if(TARGET example_fashion_mnist)
  find_package(ZLIB)
  if(ZLIB_FOUND)
    target_link_libraries(example_fashion_mnist PRIVATE ZLIB::ZLIB)
  else()
    message(STATUS "example_fashion_mnist needs zlib, and is left out")
    set_target_properties(example_fashion_mnist PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()

# These spend their time inside LibTorch, and optimising them fully takes minutes.
file(GLOB slow_to_compile torch/*.cpp)
set_source_files_properties(${slow_to_compile} PROPERTIES COMPILE_OPTIONS -Og)
