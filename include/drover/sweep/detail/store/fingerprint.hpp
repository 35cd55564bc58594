#pragma once

#include <concepts>
#include <string>

#include <drover/arena/shared_tensor.hpp>
#include <drover/sweep/detail/store/digest.hpp>
#include <drover/sweep/detail/store/encode.hpp>

// The text by which a folder knows an argument of its sweep. Journals hold it, so it must never
// change.
namespace drover::detail::trials {

/// Text that differs if the value does: the value itself where that is short, and else a hash.
template <class T>
std::string fingerprint(const T& value) {
  const std::string text = json_text(trials::encode<purpose::fingerprint>(value));
  const std::string hash = "hash " + to_hex(digest().add(text).value(), 8);
  if constexpr (std::same_as<T, shared_tensor>) {
    return concat(to_string(value.dtype()), ' ', shape_text(value.shape()), " with ", hash);
  } else {
    return text.size() <= 60 ? text : "data with " + hash;
  }
}

}  // namespace drover::detail::trials
