// All the kernels, for one instruction set. The namespace that includes them has declared
// `form_name`, `floats`, `multiply_add`, `clamp`, `square_root` and `rounded`.
//
// In an unoptimised build GCC optimises this code but inlines only what is marked `always_inline`.
// So the loops over steps call nothing small that is not, and nothing of the standard library.

inline constexpr std::int64_t row_vectors = 1;

// clang-format off: each part needs those before it
#include <drover/kernels/lanes/vectors.hpp>
#include <drover/kernels/lanes/activations.hpp>
#include <drover/kernels/lanes/recurrent.hpp>
#include <drover/kernels/lanes/update.hpp>
#include <drover/kernels/lanes/noise.hpp>
#include <drover/kernels/lanes/program.hpp>
// clang-format on
