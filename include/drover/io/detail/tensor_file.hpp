#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/linkage.hpp>

namespace drover::detail {

/// An open .npy, .npz or safetensors file with checked headers. Failures throw `file_error`.
class tensor_file {
 public:
  DROVER_RUNTIME explicit tensor_file(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] const drover::metadata& metadata() const noexcept { return index_.metadata; }

  // These three refuse a tensor that cannot be read, such as one of a type that drover lacks.

  [[nodiscard]] DROVER_RUNTIME std::span<const stored_tensor> all() const;

  [[nodiscard]] DROVER_RUNTIME const stored_tensor& only() const;

  [[nodiscard]] DROVER_RUNTIME const stored_tensor& named(std::string_view name) const;

  /// Fills `bytes` from the file, starting at `offset`.
  DROVER_RUNTIME void read(std::size_t offset, std::span<std::byte> bytes) const;

  /// Fills each span that it is given with the next of a tensor's bytes.
  using unpacker = std::function<void(std::span<std::byte>)>;

  /// For a tensor in an archive, whose CRC is checked as its last byte is read. This object must
  /// stay where it is while the result is used.
  [[nodiscard]] DROVER_RUNTIME unpacker unpack(const stored_tensor& tensor) const;

  /// Reads through a tensor in an archive, and keeps nothing.
  DROVER_RUNTIME void check_crc(const stored_tensor& tensor) const;

  /// A descriptor of the caller's own.
  [[nodiscard]] DROVER_RUNTIME unique_fd duplicate() const;

 private:
  DROVER_RUNTIME void open();

  /// Copies a pipe to a nameless temporary file. A header can be trusted only once the length of
  /// what follows is known, and a pipe does not tell it.
  DROVER_RUNTIME unique_fd spool();

  DROVER_RUNTIME void require_readable(const stored_tensor& tensor) const;

  /// `2 tensors ("x", "y")`.
  [[nodiscard]] DROVER_RUNTIME std::string contents() const;

  DROVER_RUNTIME void check(bool succeeded) const;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    throw file_error("load", path_, concat(reason...));
  }

  std::filesystem::path path_;
  unique_fd file_;
  std::size_t size_ = 0;
  file_index index_;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/io/detail/impl/tensor_file.ipp>
#endif
