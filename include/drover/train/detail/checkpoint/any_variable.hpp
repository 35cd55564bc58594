#pragma once

#include <concepts>
#include <functional>
#include <type_traits>
#include <utility>

#include <torch/types.h>

#include <drover/sweep/detail/store/encode.hpp>
#include <drover/torch/codec.hpp>

namespace drover::detail::trials {

/// Refers to a variable of any type that a trial could return.
class any_variable {
 public:
  template <class T>
  static any_variable of(T& variable) {
    return found_by([&variable]() -> T& { return variable; });
  }

  /// The same for one that may move, as an element of a vector does.
  template <class Find, class T = std::remove_reference_t<std::invoke_result_t<Find>>>
  static any_variable found_by(Find find) {
    any_variable made;
    made.encoded = [find] { return encode(std::as_const(find())); };
    made.assign = [find](const json& from) { find() = decode<T>(from); };
    if constexpr (std::same_as<T, torch::Tensor>) made.tensor_ = find;
    return made;
  }

  std::function<json()> encoded;
  std::function<void(const json&)> assign;
  /// Null if it is of another type.
  [[nodiscard]] torch::Tensor* as_tensor() const { return tensor_ ? &tensor_() : nullptr; }

 private:
  std::function<torch::Tensor&()> tensor_;
};

}  // namespace drover::detail::trials
