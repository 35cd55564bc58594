#pragma once

#include <concepts>
#include <memory>

#include <torch/types.h>

#include <drover/sweep/detail/store/encode.hpp>
#include <drover/torch/codec.hpp>

namespace drover::detail::trials {

/// Refers to a variable of any type that a trial could return.
class any_variable {
 public:
  template <class T>
  static any_variable of(T& variable) noexcept {
    any_variable made;
    made.variable_ = std::addressof(variable);
    made.encode_ = [](const void* from) { return encode(*static_cast<const T*>(from)); };
    made.decode_ = [](const json& from, void* to) { *static_cast<T*>(to) = decode<T>(from); };
    if constexpr (std::same_as<T, torch::Tensor>) made.tensor_ = &variable;
    return made;
  }

  [[nodiscard]] json encoded() const { return encode_(variable_); }
  void assign(const json& encoded) const { decode_(encoded, variable_); }
  /// Null if it is of another type.
  [[nodiscard]] torch::Tensor* as_tensor() const noexcept { return tensor_; }

 private:
  void* variable_ = nullptr;
  json (*encode_)(const void*) = nullptr;
  void (*decode_)(const json&, void*) = nullptr;
  torch::Tensor* tensor_ = nullptr;
};

}  // namespace drover::detail::trials
