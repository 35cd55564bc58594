// What clang-tidy reads once for many sources. See tidy.sh.

#include <drover/drover.hpp>
#include <drover/sweep.hpp>

#if __has_include(<torch/torch.h>)
#include <torch/torch.h>
#endif
