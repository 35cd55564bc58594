#pragma once

// Faster stand-ins for LibTorch's recurrent layers and optimisers, schedules that a checkpoint can
// hold, and a training step with mixed precision and CUDA graphs. They need no pool and no sweep.

#include <drover/torch/autocast.hpp>
#include <drover/torch/nn/recurrent.hpp>
#include <drover/torch/optim/optimisers.hpp>
#include <drover/torch/optim/schedules.hpp>
#include <drover/torch/step/training_step.hpp>
