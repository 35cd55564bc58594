drover_add_programs(bench)

if(TARGET bench_asha)
  find_package(ZLIB)
  if(ZLIB_FOUND)
    target_link_libraries(bench_asha PRIVATE ZLIB::ZLIB)
  else()
    set_target_properties(bench_asha PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()

# It compares accuracy, not speed, and optimising it fully takes minutes.
set_source_files_properties(torch/asha.cpp PROPERTIES COMPILE_OPTIONS -Og)
