#pragma once

// The exceptions that every part of drover throws.

#include <cstddef>
#include <stdexcept>
#include <string_view>

#include <drover/os/linkage.hpp>
#include <drover/os/text.hpp>

namespace drover {

/// The base of every exception that drover throws. `what()` names the cause and the remedy.
class DROVER_VISIBLE error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Memory was refused before any of it was touched.
class DROVER_VISIBLE out_of_memory : public error {
 public:
  /// `remedy` is a sentence that says which limit was met and what to do about it.
  out_of_memory(std::size_t needed, std::size_t available, std::string_view remedy)
      : error(detail::concat("out of memory: ", detail::exact_bytes(needed), " needed, ",
                             detail::exact_bytes(available), " available. ", remedy)),
        needed_(needed),
        available_(available),
        remedy_size_(remedy.size()) {}

  /// The bytes that were asked for.
  [[nodiscard]] std::size_t needed() const noexcept { return needed_; }
  /// The bytes that could have been given.
  [[nodiscard]] std::size_t available() const noexcept { return available_; }
  /// The end of `what()`, which says which limit was met and what to do about it.
  [[nodiscard]] std::string_view remedy() const noexcept {
    const std::string_view text = what();
    return text.substr(text.size() - remedy_size_);
  }

 private:
  std::size_t needed_;
  std::size_t available_;
  std::size_t remedy_size_;
};

}  // namespace drover
