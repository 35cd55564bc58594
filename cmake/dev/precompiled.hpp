// What clang-tidy reads once for many sources. See tidy.sh.

#include <drover/precompiled.hpp>

#if __has_include(<torch/torch.h>)
#include <drover/exported.hpp>
#include <drover/nn.hpp>
#else
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#endif
