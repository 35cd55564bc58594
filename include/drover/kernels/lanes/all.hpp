// Both kernels, for one instruction set.

// clang-format off: the second needs the first
#include <drover/kernels/lanes/recurrent.hpp>
#include <drover/kernels/lanes/dense.hpp>
// clang-format on
