#pragma once

// The most members that a stack on the CPU should have, if its step is to stay in the cache.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <optional>

#include <drover/torch/state_dict.hpp>

namespace drover::detail::stacks {

/// A power of two. Members that need no room have no limit.
inline std::optional<std::size_t> members_within(std::size_t room, std::size_t bytes_each) {
  constexpr std::size_t least = 4;  // below this, a step's fixed cost matters more
  if (bytes_each == 0) return std::nullopt;
  return std::bit_floor(std::max(room / bytes_each, least));
}

/// Every step goes through the weights and moments several times, so they should fit a core's own
/// cache. Each tensor's first dimension counts the members.
inline std::optional<std::size_t> size_for_weights(const tensor_dict& all) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : all) {
    if (tensor.is_cuda()) return std::nullopt;
    if (!name.ends_with("/grad")) bytes += tensor[0].nbytes();
  }
  return members_within(std::size_t{2} << 20U, bytes);
}

/// The recurrent kernel fetches its tapes ahead, so the cache that cores share is near enough.
inline std::optional<std::size_t> size_for_tapes(std::size_t bytes_each) {
  return members_within(std::size_t{16} << 20U, bytes_each);
}

}  // namespace drover::detail::stacks
