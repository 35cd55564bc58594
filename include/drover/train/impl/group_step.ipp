#pragma once

#include <memory>
#include <vector>

#include <drover/train/detail/stack/recording_stacker.hpp>
#include <drover/train/group_step.hpp>

namespace drover::detail::stacks {

std::unique_ptr<stacker> make_stacker(const std::vector<entrant>& members) {
  return std::make_unique<recording_stacker>(members);
}

}  // namespace drover::detail::stacks
