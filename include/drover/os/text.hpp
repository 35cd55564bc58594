#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/linkage.hpp>

namespace drover::detail {

/// A reference to anything that can be streamed. Each message has its own list of types, so the
/// less that depends on them, the quicker a build is.
struct text_part {
  using manipulator = std::ios_base&(std::ios_base&);

  template <class T>
  explicit(false) text_part(const T& part) noexcept
      : value(static_cast<const void*>(&part)), print(print_as<T>) {}
  /// Such as `std::hex`.
  explicit(false) text_part(manipulator& change) noexcept
      : value(reinterpret_cast<const void*>(&change)), print(apply) {}
  explicit(false) text_part(const char* text) noexcept : value(text), print(print_text) {}

  template <class T>
  static void print_as(std::ostream& out, const void* part) {
    out << *static_cast<const T*>(part);
  }
  static void apply(std::ostream& out, const void* change) {
    out << reinterpret_cast<manipulator*>(const_cast<void*>(change));
  }
  static void print_text(std::ostream& out, const void* text) {
    out << static_cast<const char*>(text);
  }

  const void* value;
  void (*print)(std::ostream&, const void*);
};

DROVER_RUNTIME std::string concat_parts(std::initializer_list<text_part> parts);

/// Joins anything that can be streamed, whatever the global locale.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return concat_parts({parts...});
}

/// "512 B", "1.5 GiB".
DROVER_RUNTIME std::string human_bytes(std::uint64_t bytes);

/// "1610612736 bytes (1.5 GiB)".
DROVER_RUNTIME std::string exact_bytes(std::uint64_t bytes);

/// The non-empty pieces of `text` between any of `separators`. They point into `text`.
DROVER_RUNTIME std::vector<std::string_view> split(std::string_view text,
                                                   std::string_view separators);

/// The pieces, with `separator` between them.
DROVER_RUNTIME std::string joined(const std::vector<std::string>& pieces,
                                  std::string_view separator);

/// The number that `text` starts with, if it starts with one.
DROVER_RUNTIME std::optional<std::uint64_t> leading_number(std::string_view text, int base = 10);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/os/impl/text.ipp>
#endif
