drover_add_suite(kernels dense.cpp noise.cpp recurrent.cpp)
target_compile_options(kernels_tests PRIVATE -Wno-psabi)

if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  return() # the suite above has shown them the same code
endif()

# A user's options must not reach the kernels' arithmetic. This suite compiles its own copy.
drover_add_suite(kernels_fast_math noise.cpp recurrent.cpp)
target_compile_options(kernels_fast_math_tests
  PRIVATE -O3 -march=native -ffast-math -ffp-contract=fast -UDROVER_SEPARATE_COMPILATION)
target_compile_definitions(kernels_fast_math_tests PRIVATE ONLY_SHIPPED_FORMS)
set_target_properties(kernels_fast_math_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
