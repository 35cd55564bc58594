#pragma once

#include <cstdint>

// SplitMix64. Stored sweeps depend on the seeds and orders that it gives, so it must never change.
namespace drover::detail::splitmix {

/// What the generator adds to its state for each number.
inline constexpr std::uint64_t step = 0x9e3779b97f4a7c15U;

/// Makes each bit of the result depend on every bit of `state`.
constexpr std::uint64_t mix(std::uint64_t state) noexcept {
  state = (state ^ (state >> 30U)) * 0xbf58476d1ce4e5b9U;
  state = (state ^ (state >> 27U)) * 0x94d049bb133111ebU;
  return state ^ (state >> 31U);
}

/// The number that follows a state.
constexpr std::uint64_t next(std::uint64_t state) noexcept { return mix(state + step); }

}  // namespace drover::detail::splitmix
