#pragma once

// Normal random numbers in bulk. Every form gives the same bits.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <drover/generator.hpp>

namespace drover::detail::kernels {

inline constexpr std::int64_t noise_streams = 16;
/// Each stream gives two values at a time.
inline constexpr std::size_t noise_block = 2 * noise_streams;

/// The first word of every stream's state, then the second, the third and the fourth.
using noise_state = std::array<std::uint32_t, 4 * noise_streams>;

struct noise_form {
  const char* name;
  /// Adds `scale` times a standard normal number to each value of some whole blocks.
  void (*add)(std::uint32_t* state, float* values, std::int64_t blocks, float scale) noexcept;
};

/// The same for any number of values.
inline void add_normal(const noise_form& form, std::span<float> values, float scale,
                       generator& random) {
  alignas(64) noise_state state;
  for (std::uint32_t& word : state) word = static_cast<std::uint32_t>(random());
  form.add(state.data(), values.data(), static_cast<std::int64_t>(values.size() / noise_block),
           scale);
  const std::span tail = values.last(values.size() % noise_block);
  std::array<float, noise_block> last{};
  std::ranges::copy(tail, last.begin());
  form.add(state.data(), last.data(), 1, scale);
  std::copy_n(last.begin(), tail.size(), tail.begin());
}

}  // namespace drover::detail::kernels
