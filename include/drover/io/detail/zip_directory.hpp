#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <drover/io/detail/file_index.hpp>
#include <drover/os/error.hpp>

// Finds the members of a ZIP archive, with or without ZIP64. Damage throws `error`.
namespace drover::detail::zip {

inline constexpr std::string_view member_magic = "PK\3\4";
inline constexpr std::string_view entry_magic = "PK\1\2";
inline constexpr std::string_view end_magic = "PK\5\6";
inline constexpr std::string_view wide_end_magic = "PK\6\6";
inline constexpr std::string_view locator_magic = "PK\6\7";

inline constexpr std::size_t max_directory_bytes = 100'000'000;

/// The bytes of an archive, wherever they are.
struct archive {
  std::size_t size = 0;
  /// Fills a span from an offset. It is asked only for bytes that exist.
  std::function<void(std::size_t, std::span<std::byte>)> read;

  [[nodiscard]] std::string text(std::size_t offset, std::size_t count) const {
    require_bytes(offset, count, size, "a ZIP record");
    std::string bytes(count, '\0');
    read(offset, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }
};

struct entry {
  std::string name;
  zip_member member;
};

/// Takes the fields of records from the front of some bytes.
class record_parser {
 public:
  explicit record_parser(std::string_view bytes) noexcept : rest_(bytes) {}

  [[nodiscard]] std::size_t left() const noexcept { return rest_.size(); }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) fail_damaged("a ZIP record is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  std::uint64_t number(std::size_t width) { return read_little_endian(take(width)); }
  void expect(std::string_view magic) {
    if (take(magic.size()) != magic) fail_damaged("a ZIP record is not where it should be");
  }

 private:
  std::string_view rest_;
};

struct directory_extent {
  std::size_t entries = 0;
  std::size_t bytes = 0;
  std::size_t offset = 0;
};

/// Reads the record that ends an archive, and the wider one before it if there is one.
inline directory_extent find_directory(const archive& file) {
  constexpr std::size_t end_size = 22;
  constexpr std::size_t wide_end_size = 56;
  constexpr std::size_t locator_size = 20;
  constexpr std::size_t longest_comment = 0xffff;

  const std::size_t tail_size = std::min(file.size, end_size + longest_comment);
  const std::string tail = file.text(file.size - tail_size, tail_size);
  const std::size_t found =
      tail_size < end_size ? std::string::npos : tail.rfind(end_magic, tail_size - end_size);
  if (found == std::string::npos) fail_damaged("it ends early, before its ZIP directory does");

  std::size_t end = file.size - tail_size + found;
  record_parser narrow(std::string_view(tail).substr(found + 10));
  directory_extent extent{
      .entries = narrow.number(2), .bytes = narrow.number(4), .offset = narrow.number(4)};
  if (end >= locator_size && file.text(end - locator_size, 4) == locator_magic) {
    end = read_little_endian(file.text(end - locator_size + 8, 8));
    const std::string record = file.text(end, wide_end_size);
    record_parser wide(record);
    wide.expect(wide_end_magic);
    wide.take(28);  // its size, versions, and the parts of a split archive
    extent = {.entries = wide.number(8), .bytes = wide.number(8), .offset = wide.number(8)};
  }
  if (extent.bytes > end || extent.offset != end - extent.bytes) {
    fail_damaged("its ZIP directory is not where it should be");
  }
  if (extent.bytes > max_directory_bytes) {
    fail("its ZIP directory takes ", exact_bytes(extent.bytes), ", over the limit of ",
         max_directory_bytes, ". Join small arrays with numpy.concatenate, or use several files");
  }
  return extent;
}

/// Replaces the numbers that did not fit in 32 bits with those in an entry's ZIP64 field.
inline void widen(zip_member& member, record_parser extras) {
  constexpr std::uint64_t zip64_tag = 1;
  constexpr std::size_t did_not_fit = 0xffff'ffff;
  while (extras.left() >= 4) {
    const std::uint64_t tag = extras.number(2);
    record_parser field(extras.take(extras.number(2)));
    if (tag != zip64_tag) continue;
    for (std::size_t* const value : {&member.bytes, &member.packed_bytes, &member.offset}) {
      if (*value == did_not_fit) *value = field.number(8);
    }
    return;
  }
}

/// The next entry of a directory. Its offset is that of the member's own header.
inline entry parse_entry(record_parser& directory) {
  entry next;
  directory.expect(entry_magic);
  directory.take(4);  // versions
  next.member.encrypted = (directory.number(2) & 1U) != 0;
  next.member.method = directory.number(2);
  directory.take(4);  // time and date
  next.member.crc = directory.number(4);
  next.member.packed_bytes = directory.number(4);
  next.member.bytes = directory.number(4);
  const std::size_t name_size = directory.number(2);
  const std::size_t extras_size = directory.number(2);
  const std::size_t comment_size = directory.number(2);
  directory.take(8);  // its part of a split archive, and attributes
  next.member.offset = directory.number(4);
  next.name = directory.take(name_size);
  widen(next.member, record_parser(directory.take(extras_size)));
  directory.take(comment_size);
  return next;
}

/// Moves an entry's offset past the member's own header. No CRC covers a name, but that header
/// repeats it. Its sizes are of no use: a writer that cannot seek leaves them zero.
inline void skip_header(const archive& file, entry& listed) {
  constexpr std::size_t fixed_size = 30;
  const std::string bytes = file.text(listed.member.offset, fixed_size + listed.name.size());
  record_parser header(bytes);
  header.expect(member_magic);
  header.take(22);
  const std::size_t name_size = header.number(2);
  const std::size_t extras_size = header.number(2);
  if (header.take(name_size) != listed.name) {
    fail_damaged("its member ", excerpt(listed.name), " has two different names");
  }
  listed.member.offset += bytes.size() + extras_size;
}

/// The members in the order of their data. They lie before the directory, and none overlaps
/// another, so the work of unpacking them all is bounded by the archive's size.
inline std::vector<entry> read_directory(const archive& file) {
  const directory_extent extent = find_directory(file);
  const std::string bytes = file.text(extent.offset, extent.bytes);
  std::vector<entry> entries;
  for (record_parser directory(bytes); directory.left() > 0;) {
    entries.push_back(parse_entry(directory));
  }
  if (entries.size() != extent.entries) {
    fail_damaged("its ZIP directory lists ", entries.size(), " of ", extent.entries, " members");
  }
  std::ranges::sort(entries, {}, [](const entry& listed) { return listed.member.offset; });
  if ((entries.empty() ? extent.offset : entries.front().member.offset) != 0) {
    fail("its ZIP directory leaves out the start of the file, so it is damaged or numpy.savez ",
         "wrote to it more than once. Save all the arrays in one call");
  }
  std::size_t free_from = 0;
  for (entry& listed : entries) {
    const bool overlaps = listed.member.offset < free_from;
    if (overlaps) fail_damaged("its member ", excerpt(listed.name), " overlaps another");
    skip_header(file, listed);
    require_bytes(listed.member.offset, listed.member.packed_bytes, extent.offset,
                  excerpt(listed.name));
    free_from = listed.member.offset + listed.member.packed_bytes;
  }
  return entries;
}

}  // namespace drover::detail::zip
