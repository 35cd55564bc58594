set(DROVER_BENCHMARK_FLAGS "" CACHE STRING "Compiler options for the benchmarks, as a list")
add_compile_options(${DROVER_BENCHMARK_FLAGS})

# The C++ sides of the benchmarks. Each source keeps its names in a namespace of its own.
function(drover_add_benchmark name library)
  add_executable(${name} harness/main.cpp ${ARGN})
  target_link_libraries(${name} PRIVATE ${library} drover::runtime)
  drover_compile_as_one(${name})
  # GCC sees an overflow in c10::intrusive_ptr where it inlines enough of LibTorch.
  target_compile_options(${name} PRIVATE -Wno-stringop-overflow)
endfunction()

drover_add_benchmark(bench_plain drover::drover
  all_reduce.cpp copies.cpp mapped_data.cpp scaling.cpp shared_feed.cpp tasks.cpp)
drover_add_benchmark(bench_search drover::drover search.cpp)

if(TARGET drover::torch)
  drover_add_benchmark(bench_gpu drover::torch torch/gpu.cpp torch/gpu_sweep.cpp)
  drover_add_benchmark(bench_torch drover::torch
    torch/fits.cpp torch/loaders.cpp torch/one_minute.cpp torch/recurrent.cpp torch/steps.cpp
    torch/training.cpp torch/workers.cpp)
  find_package(ZLIB)
  if(ZLIB_FOUND)
    target_sources(bench_torch PRIVATE torch/searches.cpp)
    target_link_libraries(bench_torch PRIVATE ZLIB::ZLIB)
  endif()
endif()
