#pragma once

// From a function that builds one model to a tuned, cross-validated ensemble.

#include <torch/nn.h>

#include <drover/arena.hpp>
#include <drover/prefetch.hpp>
#include <drover/sweep.hpp>
#include <drover/torch.hpp>
#include <drover/train/fit.hpp>
#include <drover/train/fitted_model.hpp>
#include <drover/train/learner.hpp>
