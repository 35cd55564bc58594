// The recurrent kernel, with one sample in each lane of a vector. It is included once for each
// instruction set, in a namespace that has declared `form_name`, `floats`, `multiply_add` and
// `clamp`.
//
// In an unoptimised build GCC optimises this code but inlines only what is marked `always_inline`.
// So the loops over steps call nothing small that is not, and nothing of the standard library.

// clang-format off: each part needs those before it
#include <drover/kernels/lanes/vectors.hpp>
#include <drover/kernels/lanes/activations.hpp>
#include <drover/kernels/lanes/products.hpp>
#include <drover/kernels/lanes/cells.hpp>
#include <drover/kernels/lanes/block.hpp>
#include <drover/kernels/lanes/passes.hpp>
// clang-format on

inline constexpr recurrent_form form{
    .name = form_name, .lanes = lanes, .forward = forward, .backward = backward, .total = total};
