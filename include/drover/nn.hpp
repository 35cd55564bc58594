#pragma once

// Faster stand-ins for LibTorch's recurrent layers and optimisers, schedules that a checkpoint can
// hold, and a training step with mixed precision and CUDA graphs. They need no pool and no sweep.

#include <drover/model/recurrent.hpp>
#include <drover/torch/autocast.hpp>
#include <drover/train/group_step.hpp>
#include <drover/train/optimisers.hpp>
#include <drover/train/schedules.hpp>
#include <drover/train/training_step.hpp>
