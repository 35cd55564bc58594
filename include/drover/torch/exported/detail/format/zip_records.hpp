#pragma once

// The records of a zip archive of PyTorch's. LibTorch's own reader would check no CRC.

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <string>
#include <system_error>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/zip_directory.hpp>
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
    const std::size_t size = std::filesystem::file_size(path, failure);
    if (failure) fail_file("open", path, failure.value());
    file_.open(path, std::ios::binary);
    if (!file_) fail_file("open", path, errno);
    const zip::archive whole{size,
                             [this](std::size_t at, std::span<std::byte> to) { fill(at, to); }};
    if (size < 4 || whole.text(0, 4) != zip::member_magic)
      fail("it is no zip archive", save_it_again);
    for (const zip::entry& each : zip::read_directory(whole)) {
      // They are all in one folder, which is named after the file.
      records_.emplace(each.name.substr(each.name.find('/') + 1), each.member);
    }
  }

  [[nodiscard]] bool has(const std::string& record) const { return records_.contains(record); }

  /// PyTorch compresses nothing, so all the records together are smaller than the file.
  [[nodiscard]] std::size_t size_of(const std::string& record) const {
    if (!has(record)) fail_damaged("it lacks ", record);
    const zip_member& member = records_.at(record);
    if (member.method != zip_member::stored || member.bytes != member.packed_bytes) {
      fail(record, " is compressed, so the file was packed again", save_it_again);
    }
    return member.bytes;
  }

  /// `bytes` has the record's size.
  void read(const std::string& record, std::span<std::byte> bytes) {
    const zip_member& member = records_.at(record);
    fill(member.offset, bytes);
    // It is 0 after torch.serialization.set_crc32_options(False).
    if (member.crc != 0 && member.crc != crc32_of(bytes)) {
      fail_damaged("the CRC of ", record, " does not match");
    }
  }

 private:
  void fill(std::size_t offset, std::span<std::byte> bytes) {
    file_.seekg(static_cast<std::streamoff>(offset));
    file_.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    if (!file_) fail_damaged("it ends within a record");
  }

  std::ifstream file_;
  std::map<std::string, zip_member> records_;
};

}  // namespace drover::detail::exported
