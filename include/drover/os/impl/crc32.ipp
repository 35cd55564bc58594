#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <boost/crc.hpp>

#include <drover/os/crc32.hpp>

namespace drover::detail {

DROVER_RUNTIME std::uint32_t crc32_of(std::span<const std::byte> bytes) noexcept {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return static_cast<std::uint32_t>(crc.checksum());
}

}  // namespace drover::detail
