#pragma once

// ZIP archives made by hand, which may tell any lie about their members.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <boost/crc.hpp>

#include <drover/io/detail/file_index.hpp>

namespace support {

struct zipped {
  std::string name;
  std::string contents;
  /// What is written in place of the contents. It is taken to be deflated.
  std::optional<std::string> packed{};
  std::uint64_t method = packed ? 8 : 0;
  std::uint64_t claimed_bytes = contents.size();
  std::uint64_t flags = 0;
  std::optional<std::uint64_t> claimed_offset{};
};

/// With `wide`, sizes and offsets are in ZIP64's fields and records.
inline std::string zip_file(const std::vector<zipped>& members, bool wide = false) {
  using drover::detail::concat;
  const auto bytes = drover::detail::little_endian_bytes;
  const auto narrow = [&](std::uint64_t value) { return bytes(wide ? UINT64_MAX : value, 4); };
  std::string body;
  std::string directory;
  for (const zipped& member : members) {
    const std::string data = member.packed.value_or(member.contents);
    const std::uint64_t offset = member.claimed_offset.value_or(body.size());
    boost::crc_32_type crc;
    crc.process_bytes(member.contents.data(), member.contents.size());
    const std::string extra =
        wide ? concat(bytes(1, 2), bytes(24, 2), bytes(member.claimed_bytes, 8),
                      bytes(data.size(), 8), bytes(offset, 8))
             : "";
    const std::string common =
        concat(bytes(45, 2), bytes(member.flags, 2), bytes(member.method, 2), bytes(0, 4),
               bytes(crc.checksum(), 4), narrow(data.size()), narrow(member.claimed_bytes),
               bytes(member.name.size(), 2), bytes(extra.size(), 2));
    body += concat("PK\3\4", common, member.name, extra, data);
    directory +=
        concat("PK\1\2", bytes(45, 2), common, bytes(0, 10), narrow(offset), member.name, extra);
  }
  std::string file = body + directory;
  if (wide) {
    file += concat("PK\6\6", bytes(44, 8), bytes(0, 12), bytes(members.size(), 8),
                   bytes(members.size(), 8), bytes(directory.size(), 8), bytes(body.size(), 8),
                   "PK\6\7", bytes(0, 4), bytes(file.size(), 8), bytes(1, 4));
  }
  return concat(file, "PK\5\6", bytes(0, 4), bytes(members.size(), 2), bytes(members.size(), 2),
                narrow(directory.size()), narrow(body.size()), bytes(0, 2));
}

}  // namespace support
