#pragma once

// LibTorch's tensors and models in drover. Including this also makes every pool size LibTorch's
// threads, seed it for each task and recognise its out-of-memory errors.

#include <drover/torch/batches.hpp>
#include <drover/torch/codec.hpp>
#include <drover/torch/detail/hooks.hpp>
#include <drover/torch/device.hpp>
#include <drover/torch/state_dict.hpp>
#include <drover/torch/tensor.hpp>
#include <drover/train/checkpoint.hpp>
