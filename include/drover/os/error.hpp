#pragma once

#include <cerrno>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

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

  [[nodiscard]] std::size_t needed() const noexcept { return needed_; }
  [[nodiscard]] std::size_t available() const noexcept { return available_; }
  [[nodiscard]] std::string_view remedy() const noexcept {
    const std::string_view text = what();
    return text.substr(text.size() - remedy_size_);
  }

 private:
  std::size_t needed_;
  std::size_t available_;
  std::size_t remedy_size_;
};

namespace detail {

/// Throws `error` with the parts joined as its message.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw error(concat(parts...));
}

/// The text of an `errno` value, with the remedy where one is known.
inline std::string describe_errno(int code) {
  std::string text = std::generic_category().message(code);
  if (code == EMFILE) text += " (EMFILE); raise the limit with `ulimit -n`";
  if (code == EFBIG) text += " (EFBIG); raise the limit with `ulimit -f`";
  return text;
}

/// Throws `error` for the system call that just failed: "cannot <action>: <reason>".
template <class... Parts>
[[noreturn]] void fail_errno(const Parts&... action) {
  const int code = errno;
  fail("cannot ", action..., ": ", describe_errno(code));
}

/// Repeats a system call while signals interrupt it.
template <class Call>
auto uninterrupted(Call call) {
  for (;;) {
    const auto result = call();
    if (result != -1 || errno != EINTR) return result;
  }
}

}  // namespace detail
}  // namespace drover
