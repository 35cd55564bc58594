#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include <drover/error.hpp>
#include <drover/os/text.hpp>

namespace drover::detail {

/// Throws `error` with the parts joined as its message.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw error(concat_parts({parts...}));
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

}  // namespace drover::detail
