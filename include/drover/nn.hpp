#pragma once

// Faster stand-ins for LibTorch's recurrent layers and optimisers, and schedules that a checkpoint
// can hold. They need no pool and no sweep.

#include <drover/torch/nn/recurrent.hpp>
#include <drover/torch/optim/optimisers.hpp>
#include <drover/torch/optim/schedules.hpp>
