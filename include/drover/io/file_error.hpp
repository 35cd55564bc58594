#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/os/text.hpp>

namespace drover {

/// A file could not be read or written, is damaged, or is not of a kind that drover reads.
class DROVER_VISIBLE file_error : public error {
 public:
  /// The message is `cannot <action> "<path>": <reason>`.
  file_error(std::string_view action, const std::filesystem::path& path, std::string_view reason,
             std::error_code code = {})
      : error(detail::concat("cannot ", action, " \"", path.native(), "\": ", reason)),
        path_(std::make_shared<const std::filesystem::path>(path)),
        code_(code) {}

  /// The file or folder at fault.
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return *path_; }
  /// What the system reported; no error if the trouble is in the contents.
  [[nodiscard]] std::error_code code() const noexcept { return code_; }

 private:
  std::shared_ptr<const std::filesystem::path> path_;  // shared, so that copying cannot throw
  std::error_code code_;
};

namespace detail {

/// Throws `file_error` for an `errno` value.
[[noreturn]] inline void fail_file(std::string_view action, const std::filesystem::path& path,
                                   int code) {
  throw file_error(action, path, describe_errno(code), {code, std::generic_category()});
}

/// Fills `bytes` from an open file, starting at `offset`, or throws `file_error`.
inline void read_exactly(std::string_view action, const std::filesystem::path& path, int file,
                         std::size_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t n = uninterrupted(
        [&] { return ::pread(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    if (n < 0) fail_file(action, path, errno);
    if (n == 0) {
      throw file_error(action, path,
                       "it shrank while it was being read. Wait until it is fully written");
    }
    offset += static_cast<std::size_t>(n);
    bytes = bytes.subspan(static_cast<std::size_t>(n));
  }
}

/// Calls `work`, and turns a plain `error` from it into one that names the file.
template <class Work>
decltype(auto) about_file(std::string_view action, const std::filesystem::path& path, Work work) {
  try {
    return work();
  } catch (const file_error&) {
    throw;
  } catch (const out_of_memory&) {
    throw;
  } catch (const error& e) {
    throw file_error(action, path, e.what());
  }
}

}  // namespace detail
}  // namespace drover
