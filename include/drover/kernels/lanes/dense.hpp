// The kernels of a stack, with one feature in each lane of a vector.

namespace dense {

// clang-format off: each part needs those before it
#include <drover/kernels/lanes/tiles.hpp>
#include <drover/kernels/lanes/chain.hpp>
#include <drover/kernels/lanes/update.hpp>
// clang-format on

inline constexpr dense_form form{.name = form_name,
                                 .forward = forward,
                                 .backward = backward,
                                 .update = update,
                                 .squares = squares,
                                 .scale = scale};

}  // namespace dense
