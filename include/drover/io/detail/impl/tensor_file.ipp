#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/header.hpp>
#include <drover/io/detail/npz.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/detail/zip_directory.hpp>
#include <drover/io/detail/zip_reader.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>

namespace drover::detail {

inline zip::archive as_archive(const tensor_file& file) {
  return {.size = file.size(),
          .read = [&file](std::size_t at, std::span<std::byte> bytes) { file.read(at, bytes); }};
}

tensor_file::tensor_file(std::filesystem::path path) : path_(std::move(path)) {
  open();
  about_file("load", path_, [&] {
    std::string start(std::min(size_, sniff_bytes), '\0');
    read(0, std::as_writable_bytes(std::span(start)));
    if (npz::matches(start)) {
      index_ = npz::parse(start, as_archive(*this));
      return;
    }
    start.resize(header_size(start, size_));
    read(0, std::as_writable_bytes(std::span(start)));
    index_ = parse_header(start, size_);
    if (npy::matches(start)) index_.tensors.front().name = path_.stem();
  });
}

std::span<const stored_tensor> tensor_file::all() const {
  for (const stored_tensor& tensor : index_.tensors) require_readable(tensor);
  return index_.tensors;
}

const stored_tensor& tensor_file::only() const {
  if (index_.tensors.size() != 1) {
    refuse("it holds ", contents(), ", not one. Give a name, or use load_all()");
  }
  return all().front();
}

const stored_tensor& tensor_file::named(std::string_view name) const {
  const auto found = std::ranges::find(index_.tensors, name, &stored_tensor::name);
  if (found == index_.tensors.end()) {
    refuse("it has no tensor named ", excerpt(name), ". It holds ", contents());
  }
  require_readable(*found);
  return *found;
}

void tensor_file::read(std::size_t offset, std::span<std::byte> bytes) const {
  read_exactly("load", path_, file_.get(), offset, bytes);
}

tensor_file::unpacker tensor_file::unpack(const stored_tensor& tensor) const {
  const auto reader = std::make_shared<zip::member_reader>(as_archive(*this), *tensor.member);
  unpacker next = [this, reader, name = tensor.name](std::span<std::byte> bytes) {
    try {
      reader->read(bytes);
    } catch (const file_error&) {
      throw;
    } catch (const error& e) {
      refuse("in its member ", excerpt(name), ", ", e.what());
    }
  };
  std::vector<std::byte> header(tensor.member->bytes - tensor.bytes);
  next(header);
  return next;
}

void tensor_file::check_crc(const stored_tensor& tensor) const {
  const unpacker next = unpack(tensor);
  std::vector<std::byte> piece(std::min(tensor.bytes, std::size_t{1} << 20U));
  for (std::size_t left = tensor.bytes; left > 0; left -= piece.size()) {
    piece.resize(std::min(piece.size(), left));
    next(piece);
  }
}

unique_fd tensor_file::duplicate() const {
  unique_fd copy(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
  check(static_cast<bool>(copy));
  return copy;
}

void tensor_file::open() {
  file_ = unique_fd(
      uninterrupted([&] { return ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY); }));
  struct stat status{};
  check(file_ && ::fstat(file_.get(), &status) == 0);
  if (S_ISREG(status.st_mode)) {
    size_ = static_cast<std::size_t>(status.st_size);
  } else if (S_ISFIFO(status.st_mode)) {
    about_file("load", path_, [&] { file_ = spool(); });
  } else {
    refuse("it is a ", S_ISDIR(status.st_mode) ? "folder" : "device",
           ". Name a .npy, .npz or safetensors file");
  }
}

unique_fd tensor_file::spool() {
  std::error_code none;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(none);
  std::string name = (none ? "/tmp" : folder) / "drover-XXXXXX";
  unique_fd copy = checked_fd(::mkostemp(name.data(), O_CLOEXEC), "copy the pipe to ", name);
  ::unlink(name.c_str());
  std::string start;
  std::string chunk(std::size_t{1} << 16U, '\0');
  for (;;) {
    const ssize_t n =
        uninterrupted([&] { return ::read(file_.get(), chunk.data(), chunk.size()); });
    check(n >= 0);
    if (n == 0) return copy;
    const std::string_view got(chunk.data(), static_cast<std::size_t>(n));
    if (start.size() < sniff_bytes && start.append(got).size() >= sniff_bytes &&
        !npz::matches(start)) {
      require_known_format(start);
    }
    if (!write_all(copy.get(), got)) fail_errno("copy the pipe to ", name);
    size_ += got.size();
  }
}

void tensor_file::require_readable(const stored_tensor& tensor) const {
  if (!tensor.refusal.empty()) {
    refuse("in its member ", excerpt(tensor.name), ", ", tensor.refusal,
           index_.tensors.size() > 1 ? ". The other members can be loaded by name" : "");
  }
  if (tensor.foreign_type.empty()) return;
  refuse(excerpt(tensor.name), " has the dtype ", excerpt(tensor.foreign_type),
         ", which drover lacks. Save tensor.to(torch.bfloat16) instead, or load the others by "
         "name");
}

std::string tensor_file::contents() const {
  constexpr std::size_t most = 12;
  const std::size_t count = index_.tensors.size();
  std::string text = concat(count, count == 1 ? " tensor" : " tensors");
  for (std::size_t i = 0; i != std::min(count, most); ++i) {
    text += (i == 0 ? " (" : ", ") + excerpt(index_.tensors[i].name);
  }
  return concat(text, count > most ? ", ..." : "", count > 0 ? ")" : "");
}

void tensor_file::check(bool succeeded) const {
  if (!succeeded) fail_file("load", path_, errno);
}

}  // namespace drover::detail
