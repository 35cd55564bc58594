#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/foreign_files.hpp>
#include <drover/io/detail/npy.hpp>
#include <drover/io/detail/safetensors.hpp>
#include <drover/io/detail/zip_directory.hpp>
#include <drover/io/detail/zip_reader.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/error.hpp>

// A .npz file: a ZIP archive of .npy files.
namespace drover::detail::npz {

inline constexpr std::string_view suffix = ".npy";

/// True of any ZIP archive: only its directory tells whether it holds arrays.
inline bool matches(std::string_view start) {
  return (start.starts_with(zip::member_magic) || start.starts_with(zip::end_magic)) &&
         !safetensors::matches(start);
}

/// Unpacks only the header, which must account for every byte that the member claims.
inline stored_tensor parse_member(const zip::archive& file, const zip_member& member) {
  zip::member_reader reader(file, member);
  std::string start;
  const auto read_up_to = [&](std::size_t size) {
    const std::size_t had = start.size();
    start.resize(std::max(had, size));
    reader.read(std::as_writable_bytes(std::span(start).subspan(had)));
  };
  read_up_to(std::min(member.bytes, npy::longest_preamble));
  if (!npy::matches(start)) fail("it is not a .npy array");
  read_up_to(npy::header_size(start, member.bytes));
  stored_tensor tensor = std::move(npy::parse(start, member.bytes).tensors.front());
  tensor.offset += member.offset;
  tensor.member = member;
  return tensor;
}

/// Like `parse_member`, but trouble with one member is kept until that member is asked for.
inline stored_tensor describe_member(const zip::archive& file, const zip_member& member) {
  try {
    return parse_member(file, member);
  } catch (const file_error&) {
    throw;  // the file itself could not be read
  } catch (const error& e) {
    stored_tensor unreadable;
    unreadable.refusal = e.what();
    return unreadable;
  }
}

/// `start` is the first bytes of `file`, by which another kind of archive is named. Throws `error`.
inline file_index parse(std::string_view start, const zip::archive& file) {
  std::vector<zip::entry> entries = zip::read_directory(file);
  // Archivers add folders, and on macOS a file of attributes for each file.
  std::erase_if(entries, [](const zip::entry& listed) {
    return listed.name.ends_with('/') || listed.name.starts_with("__MACOSX/");
  });
  const auto is_array = [](const zip::entry& listed) { return listed.name.ends_with(suffix); };
  if (!entries.empty() && std::ranges::none_of(entries, is_array)) {
    fail(describe_foreign_file(start));
  }
  file_index index;
  std::set<std::string_view> names;
  for (const zip::entry& listed : entries) {
    std::string_view name = listed.name;
    if (is_array(listed)) name.remove_suffix(suffix.size());
    if (!names.insert(name).second) {
      fail("it has two members named ", excerpt(name), ". Save it again with one of them");
    }
    index.tensors.emplace_back(describe_member(file, listed.member)).name = name;
  }
  return index;
}

}  // namespace drover::detail::npz
