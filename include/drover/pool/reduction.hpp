#pragma once

#include <cstdint>

namespace drover {

/// How `gang::all_reduce` combines the ranks' values, element by element.
enum class reduction : std::uint8_t {
  sum,   ///< of numbers; integers wrap around
  mean,  ///< of floating-point or complex numbers
  min,   ///< of real numbers or bools; a NaN wins
  max,   ///< of real numbers or bools; a NaN wins
};

}  // namespace drover
