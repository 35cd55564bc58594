drover_add_suite(kernels gpu_recurrent.cpp noise.cpp recurrent.cpp update.cpp LIBRARIES host_launcher)
target_compile_options(kernels_tests PRIVATE -Wno-psabi)

if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  return() # the suite above has shown them the same code
endif()

# A user's options must not reach the kernels' arithmetic. These suites compile their own copies.
function(check_with_options name source)
  drover_add_suite(${name} ${source})
  target_compile_options(${name}_tests PRIVATE ${ARGN} -UDROVER_SEPARATE_COMPILATION)
  target_compile_definitions(${name}_tests PRIVATE ONLY_SHIPPED_FORMS)
  set_target_properties(${name}_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()
check_with_options(kernels_fast_math recurrent.cpp -O2 -ffast-math)
check_with_options(kernels_fused_noise noise.cpp -O3 -march=native -ffast-math -ffp-contract=fast)
