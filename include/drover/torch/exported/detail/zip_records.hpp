#pragma once

// The records of a zip archive of PyTorch's. LibTorch finds and reads them, but checks no CRC.

#include <caffe2/serialize/inline_container.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <system_error>

#include <torch/types.h>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/crc32.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

inline constexpr const char* save_it_again =
    ". Write it with torch.export.save, in PyTorch 2.11 or later";

/// Each call throws `error` for what it cannot read.
class zip_records {
 public:
  explicit zip_records(const std::filesystem::path& path) {
    std::error_code failure;
    unread_ = std::filesystem::file_size(path, failure);
    if (failure) fail_file("open", path, failure.value());
    file_.open(path, std::ios::binary);
    if (!file_) fail_file("open", path, errno);
    try {
      reader_.emplace(&file_);
    } catch (const c10::Error&) {
      fail("it is no archive of PyTorch's, or it is cut short or very old", save_it_again);
    }
  }

  [[nodiscard]] bool has(const std::string& record) { return reader_->hasRecord(record); }

  [[nodiscard]] std::size_t size_of(const std::string& record) {
    if (!has(record)) fail_damaged("it lacks ", record);
    return reader_->getRecordSize(record);
  }

  /// Read each at most once. PyTorch compresses nothing, so together they fit in the file's size.
  [[nodiscard]] at::Tensor read(const std::string& record) {
    const std::size_t size = size_of(record);
    if (size > unread_)
      fail("its records are larger than itself, so it was packed again", save_it_again);
    unread_ -= size;
    at::Tensor bytes = at::empty({static_cast<std::int64_t>(size)}, at::kByte);
    if (size == 0) return bytes;
    reader_->getRecord(record, bytes.mutable_data_ptr(), size);
    // It is 0 after torch.serialization.set_crc32_options(False).
    const std::uint64_t crc = stored_crc(record, size);
    if (crc != 0 &&
        crc != crc32_of({static_cast<const std::byte*>(bytes.const_data_ptr()), size})) {
      fail_damaged("the CRC of ", record, " does not match");
    }
    return bytes;
  }

 private:
  /// It is in the record's header, or else follows the data and a mark, as PyTorch writes it.
  std::uint64_t stored_crc(const std::string& record, std::size_t size) {
    constexpr std::size_t flags_at = 6;
    constexpr std::size_t crc_at = 14;
    constexpr std::uint64_t follows_data = 8;
    const std::size_t header = reader_->getRecordHeaderOffset(record);
    if ((word_at(header + flags_at) & follows_data) == 0) return word_at(header + crc_at);
    return word_at(reader_->getRecordOffset(record) + size + 4);
  }

  std::uint64_t word_at(std::size_t offset) {
    std::string bytes(4, '\0');
    file_.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
    if (!file_) fail_damaged("it ends within a record");
    return read_little_endian(bytes);
  }

  std::ifstream file_;
  std::optional<caffe2::serialize::PyTorchStreamReader> reader_;
  std::uintmax_t unread_ = 0;
};

}  // namespace drover::detail::exported
