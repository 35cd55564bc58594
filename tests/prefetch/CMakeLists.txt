drover_add_suite(prefetch concatenated.cpp noise.cpp orders.cpp queue.cpp side_by_side.cpp
  sources.cpp transforms.cpp)
set_source_files_properties(noise.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # opens `detail`

drover_add_suite(prefetch_fused_noise noise.cpp)
target_compile_options(prefetch_fused_noise_tests PRIVATE -O3 -march=native -ffp-contract=fast)
