// The recurrent kernel, with one sample in each lane of `row_vectors` vectors. The namespace that
// includes it declares that and `form_name`.

// clang-format off: each part needs those before it
#include <drover/kernels/lanes/rows.hpp>
#include <drover/kernels/lanes/products.hpp>
#include <drover/kernels/lanes/outer_sum.hpp>
#include <drover/kernels/lanes/cells.hpp>
#include <drover/kernels/lanes/block.hpp>
#include <drover/kernels/lanes/forward.hpp>
#include <drover/kernels/lanes/backward.hpp>
// clang-format on

inline constexpr recurrent_form form{.name = form_name,
                                     .lanes = block_samples,
                                     .forward = forward,
                                     .backward = backward,
                                     .total = total};
