#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <drover/os/linkage.hpp>

namespace drover::detail {

/// The checksum that zip archives have.
DROVER_RUNTIME std::uint32_t crc32_of(std::span<const std::byte> bytes) noexcept;

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/os/impl/crc32.ipp>
#endif
