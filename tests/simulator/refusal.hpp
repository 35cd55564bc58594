#pragma once

#include <string_view>

#include <cuda.h>

namespace simulator {

/// Thrown inside the driver to make the call return `code`.
struct refusal {
  CUresult code;
  std::string_view misuse{};  ///< if not empty, recorded as a violation
};

inline void require(bool condition, CUresult code, std::string_view misuse = {}) {
  if (!condition) throw refusal{code, misuse};
}

}  // namespace simulator
