#pragma once

#include <fcntl.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>
#include <utility>

#include <drover/io/detail/zip_file.hpp>
#include <drover/io/detail/zip_reader.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>

namespace drover::detail::zip {

archive open_file(const std::filesystem::path& path) {
  std::error_code failure;
  const std::size_t size = std::filesystem::file_size(path, failure);
  if (failure) fail_file("open", path, failure.value());
  unique_fd opened(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!opened) fail_file("open", path, errno);
  return {.size = size,
          .read = [path, file = std::make_shared<unique_fd>(std::move(opened))](
                      std::size_t offset, std::span<std::byte> bytes) {
            read_exactly("open", path, file->get(), offset, bytes);
          }};
}

void read_member(const archive& file, const zip_member& member, std::span<std::byte> bytes) {
  member_reader(file, member).read(bytes);
}

}  // namespace drover::detail::zip
