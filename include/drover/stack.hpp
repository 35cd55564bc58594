#pragma once

// Stacks: many small models of one shape, trained as one. Every tensor has a first dimension that
// counts the members.

#include <drover/nn.hpp>
#include <drover/sweep/trial_group.hpp>
#include <drover/torch/checkpoint.hpp>
#include <drover/torch/stack/batches.hpp>
#include <drover/torch/stack/convolution.hpp>
#include <drover/torch/stack/detail/stack_parts.hpp>
#include <drover/torch/stack/dropout.hpp>
#include <drover/torch/stack/embedding.hpp>
#include <drover/torch/stack/linear.hpp>
#include <drover/torch/stack/losses.hpp>
#include <drover/torch/stack/members.hpp>
#include <drover/torch/stack/normalization.hpp>
#include <drover/torch/stack/optimisers.hpp>
#include <drover/torch/stack/recurrent.hpp>
#include <drover/torch/stack/state_dict.hpp>
