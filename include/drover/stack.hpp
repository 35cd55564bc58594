#pragma once

// Stacks: many small models of one shape, trained as one. Every tensor has a first dimension that
// counts the members.

#include <drover/nn.hpp>
#include <drover/stack/batches.hpp>
#include <drover/stack/convolution.hpp>
#include <drover/stack/detail/stack_parts.hpp>
#include <drover/stack/dropout.hpp>
#include <drover/stack/embedding.hpp>
#include <drover/stack/linear.hpp>
#include <drover/stack/losses.hpp>
#include <drover/stack/members.hpp>
#include <drover/stack/normalization.hpp>
#include <drover/stack/optimisers.hpp>
#include <drover/stack/recurrent.hpp>
#include <drover/stack/state_dict.hpp>
#include <drover/sweep/trial_group.hpp>
#include <drover/train/checkpoint.hpp>
