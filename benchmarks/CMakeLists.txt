drover_add_runtime(bench_runtime) # optimised, unlike that of the tests
set_target_properties(bench_runtime PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# The C++ sides of the benchmarks. Each source keeps its names in a namespace of its own.
function(drover_add_benchmark name library runtime)
  add_executable(${name} harness/main.cpp ${ARGN})
  target_link_libraries(${name} PRIVATE ${library} ${runtime})
  drover_compile_as_one(${name})
endfunction()

drover_add_benchmark(bench_plain drover::drover bench_runtime
  all_reduce.cpp scaling.cpp shared_feed.cpp tasks.cpp)

if(TARGET drover::torch)
  drover_add_benchmark(bench_gpu drover::torch drover_runtime torch/gpu.cpp) # its tasks are long
  drover_add_benchmark(bench_torch drover::torch bench_runtime
    torch/loaders.cpp torch/recurrent.cpp torch/training.cpp torch/workers.cpp)
  find_package(ZLIB)
  if(ZLIB_FOUND)
    target_sources(bench_torch PRIVATE torch/asha.cpp)
    target_link_libraries(bench_torch PRIVATE ZLIB::ZLIB)
  endif()
endif()
