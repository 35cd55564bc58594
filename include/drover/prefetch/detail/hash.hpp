#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace drover::detail {

/// The same in every process of one program, and not for storing.
template <class T>
std::uint64_t hash_of(std::span<T> values) noexcept {
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

}  // namespace drover::detail
