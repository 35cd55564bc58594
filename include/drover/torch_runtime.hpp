#pragma once

// As runtime.hpp, for the implementation files that need LibTorch: also define
// DROVER_SEPARATE_TORCH in every source, and include this in exactly one.

#include <drover/torch/detail/impl/hooks.ipp>
#include <drover/torch/impl/codec.ipp>
#include <drover/torch/impl/device.ipp>
#include <drover/torch/impl/state_dict.ipp>
#include <drover/torch/impl/tensor.ipp>
#include <drover/train/detail/checkpoint/impl/part_list.ipp>
