#pragma once

// A trial's safetensors files. Each has a checksum of its metadata and tensors among its metadata.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <drover/arena/save.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/file_error.hpp>
#include <drover/io/metadata.hpp>
#include <drover/io/shape.hpp>
#include <drover/sweep/detail/store/digest.hpp>

namespace drover::detail::trials {

inline constexpr const char* checkpoint_version = "2";
inline constexpr const char* version_note = "drover.version";
inline constexpr const char* checksum_note = "drover.checksum";

/// Empty if there is none.
inline std::string note_of(const metadata& notes, const std::string& name) {
  const auto found = notes.find(name);
  return found != notes.end() ? found->second : "";
}

/// A view of `text` as a tensor of bytes.
inline tensor_ref text_tensor(const std::string& text) {
  return {text.data(), dtype::uint8, {std::ssize(text)}};
}

/// The text in such a tensor. Throws `file_error` if there is none.
inline std::string text_in(const tensor_file& file, const char* name) {
  const stored_tensor& stored = file.named(name);
  std::string text(stored.bytes, '\0');
  file.read(stored.offset, std::as_writable_bytes(std::span(text)));
  return text;
}

inline digest start_of_tensor(const std::string& name, dtype type, const shape& sizes) {
  return digest().add(concat(name.size(), ' ', name, to_string(type), shape_text(sizes)));
}

/// It does not depend on the tensors' order.
inline std::uint64_t digest_of(const std::vector<named_ref>& tensors) {
  std::uint64_t sum = 0;
  for (const auto& [name, tensor] : tensors) {
    digest hash = start_of_tensor(name, tensor.dtype(), tensor.shape());
    for_each_run(tensor, [&](const std::byte* run, std::size_t size) {
      hash.add({reinterpret_cast<const char*>(run), size});
    });
    sum += hash.value();
  }
  return sum;
}

inline std::uint64_t digest_of(const tensor_file& file) {
  constexpr std::size_t piece = std::size_t{1} << 20U;
  std::uint64_t sum = 0;
  std::string bytes;
  for (const stored_tensor& stored : file.all()) {
    digest hash = start_of_tensor(stored.name, stored.type, stored.sizes);
    for (std::size_t done = 0; done != stored.bytes; done += bytes.size()) {
      bytes.resize(std::min(piece, stored.bytes - done));
      file.read(stored.offset + done, std::as_writable_bytes(std::span(bytes)));
      hash.add(bytes);
    }
    sum += hash.value();
  }
  return sum;
}

inline std::string checksum_of(std::uint64_t tensors, const metadata& notes) {
  digest hash;
  for (const auto& [name, text] : notes) {
    if (name != checksum_note) hash.add(concat(name.size(), ' ', name, text.size(), ' ')).add(text);
  }
  return to_hex(hash.add(to_hex(tensors, 8)).value(), 8);
}

/// `notes` with the version and the checksum, for tensors that have this digest.
inline metadata sealed(std::uint64_t tensors, metadata notes) {
  notes[version_note] = checkpoint_version;
  notes[checksum_note] = checksum_of(tensors, notes);
  return notes;
}

/// Nothing if the file is missing or its header is damaged. Throws `file_error` if the system
/// cannot read it.
inline std::optional<tensor_file> open_header(const std::filesystem::path& path) {
  try {
    return tensor_file(path);
  } catch (const file_error& e) {
    if (e.code() && e.code() != std::errc::no_such_file_or_directory) throw;
    return std::nullopt;
  }
}

/// The same, and nothing if any of it has changed. A file of another version that has no checksum
/// passes.
inline std::optional<tensor_file> open_sealed(const std::filesystem::path& path) {
  std::optional<tensor_file> file = open_header(path);
  if (!file) return std::nullopt;
  const metadata& notes = file->metadata();
  const std::string version = note_of(notes, version_note);
  try {
    const bool sound = notes.contains(checksum_note)
                           ? notes.at(checksum_note) == checksum_of(digest_of(*file), notes)
                           : leading_number(version) && version != checkpoint_version;
    if (sound) return file;
  } catch (const file_error& e) {
    if (e.code()) throw;
  }
  return std::nullopt;
}

/// Gives a file that is about to be replaced another name. Where there are hard links it keeps the
/// first meanwhile, so that a reader never misses it.
inline void set_aside(const std::filesystem::path& path, const std::filesystem::path& aside) {
  if (::access(path.c_str(), F_OK) != 0) return;
  ::unlink(aside.c_str());
  if (::link(path.c_str(), aside.c_str()) != 0 && std::rename(path.c_str(), aside.c_str()) != 0) {
    fail_file("rename", path, errno);
  }
}

}  // namespace drover::detail::trials
