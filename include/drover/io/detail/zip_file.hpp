#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/zip_directory.hpp>
#include <drover/os/linkage.hpp>

// ZIP archives whose members are read whole.
namespace drover::detail::zip {

/// The bytes of a file, which stays open for as long as the result lives. Throws `file_error`.
[[nodiscard]] DROVER_RUNTIME archive open_file(const std::filesystem::path& path);

/// Fills `bytes`, which has the member's size, and checks its CRC. Throws `error`.
DROVER_RUNTIME void read_member(const archive& file, const zip_member& member,
                                std::span<std::byte> bytes);

}  // namespace drover::detail::zip

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/io/detail/impl/zip_file.ipp>
#endif
