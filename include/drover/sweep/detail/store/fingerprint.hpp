#pragma once

#include <concepts>
#include <string>
#include <utility>

#include <drover/arena/shared_tensor.hpp>
#include <drover/sweep/detail/store/digest.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/value_names.hpp>

// The text by which a folder knows an argument of its sweep. Journals hold it, so it must never
// change.
namespace drover::detail::trials {

struct sweep_argument {
  /// Text that differs if the value does: the value itself where that is short, and else a hash.
  std::string fingerprint;
  json value;
  value_names names;
};

template <class T>
sweep_argument argument_of(const T& given) {
  json value = trials::encode<purpose::fingerprint>(given);
  std::string text = json_text(value);
  const std::string hash = "hash " + to_hex(digest().add(text).value(), 8);
  if constexpr (std::same_as<T, shared_tensor>) {
    text = concat(to_string(given.dtype()), ' ', shape_text(given.shape()), " with ", hash);
  } else if (text.size() > 60) {
    text = "data with " + hash;
  }
  return {.fingerprint = std::move(text), .value = std::move(value), .names = names_of<T>()};
}

}  // namespace drover::detail::trials
