#pragma once

// What is worth precompiling: drover, and LibTorch if the program is built with it.

#include <drover/drover.hpp>
#include <drover/sweep.hpp>

#if __has_include(<torch/torch.h>)
#include <torch/torch.h>

#include <drover/fit.hpp>
#include <drover/torch.hpp>
#endif
