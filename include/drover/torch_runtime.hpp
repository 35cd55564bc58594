#pragma once

// As runtime.hpp, for the implementation files that need LibTorch: also define
// DROVER_SEPARATE_TORCH in every source, and include this in exactly one.

#include <drover/model/detail/recurrent/impl/layers.ipp>
#include <drover/model/impl/exported_module.ipp>
#include <drover/torch/detail/impl/hooks.ipp>
#include <drover/torch/impl/codec.ipp>
#include <drover/torch/impl/device.ipp>
#include <drover/torch/impl/state_dict.ipp>
#include <drover/torch/impl/tensor.ipp>
#include <drover/train/detail/checkpoint/impl/part_list.ipp>
#include <drover/train/impl/fit.ipp>
#include <drover/train/impl/fitted_model.ipp>
#include <drover/train/impl/group_step.ipp>
#include <drover/train/impl/learner.ipp>
#include <drover/train/impl/optimisers.ipp>
#include <drover/train/impl/training_step.ipp>
