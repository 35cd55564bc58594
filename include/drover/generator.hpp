#pragma once

// Random numbers that a seed fixes on every machine.

#include <cstdint>
#include <limits>
#include <random>

#include <drover/os/splitmix.hpp>

namespace drover {

/// The random numbers that sources, orders and transforms draw on (SplitMix64). It suits the
/// standard distributions; `below` and `uniform` give the same values with any standard library.
class generator {
 public:
  using result_type = std::uint64_t;

  /// Equal seeds give equal streams.
  constexpr explicit generator(std::uint64_t seed) noexcept : state_(detail::splitmix::mix(seed)) {}

  /// The least that a call returns: 0.
  static constexpr result_type min() noexcept { return 0; }
  /// The most that a call returns: 2^64 - 1.
  static constexpr result_type max() noexcept { return std::numeric_limits<result_type>::max(); }
  /// The next 64 random bits.
  constexpr result_type operator()() noexcept {
    return detail::splitmix::mix(state_ += detail::splitmix::step);
  }

  /// Uniform in [0, bound), to within `bound` parts in 2^64. `bound` is positive.
  constexpr std::int64_t below(std::int64_t bound) noexcept {
    __extension__ using wide = unsigned __int128;
    return static_cast<std::int64_t>((wide{(*this)()} * static_cast<std::uint64_t>(bound)) >> 64U);
  }

  /// Uniform in [0, 1).
  constexpr double uniform() noexcept { return static_cast<double>((*this)() >> 11U) * 0x1p-53; }

  /// An unrelated stream for each `key`. This one does not advance.
  [[nodiscard]] constexpr generator fork(std::int64_t key) const noexcept {
    return generator(state_ ^ detail::splitmix::next(static_cast<std::uint64_t>(key)));
  }

 private:
  std::uint64_t state_;
};

static_assert(std::uniform_random_bit_generator<generator>);

}  // namespace drover
