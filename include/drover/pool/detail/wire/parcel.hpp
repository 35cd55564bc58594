#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>

namespace drover::detail {

enum class resource_kind : std::uint8_t { frozen_block, writable_block, channel };

/// Something that is shared between processes instead of being copied.
struct resource {
  resource_kind kind = resource_kind::frozen_block;
  std::shared_ptr<void> object;  ///< a `block`, or a `channel_port`
};

/// Values on their way to another process. It keeps what they refer to alive.
struct parcel {
  std::string bytes;
  std::vector<resource> resources;
};

/// The most bytes in a task's arguments, in its result, or in one item of a channel.
inline constexpr std::size_t max_parcel_bytes = std::size_t{16} << 30U;
/// How deep containers and codecs may nest. Only through them can a type hold itself.
inline constexpr std::size_t max_parcel_nesting = 1000;

/// While it lives, a reader or writer is one level further into a value.
class nesting_level {
 public:
  explicit nesting_level(std::size_t& depth) : depth_(&depth) {
    if (depth == max_parcel_nesting) [[unlikely]] {
      fail("a value that crosses between processes nests over ", max_parcel_nesting,
           " deep. Keep its nodes in one vector, and link them by index");
    }
    ++depth;
  }
  nesting_level(const nesting_level&) = delete;
  nesting_level& operator=(const nesting_level&) = delete;
  ~nesting_level() { --*depth_; }

 private:
  std::size_t* depth_;
};

class parcel_writer {
 public:
  explicit parcel_writer(std::size_t most_bytes = max_parcel_bytes) : most_bytes_(most_bytes) {}

  void put(const void* data, std::size_t size) {
    if (size > most_bytes_ - parcel_.bytes.size()) [[unlikely]] {
      refuse_size();
    }
    if (size > 0) parcel_.bytes.append(static_cast<const char*>(data), size);
  }

  /// Adds a resource, once however often it is given, and returns its position.
  DROVER_RUNTIME std::uint64_t attach(resource shared);

  [[nodiscard]] nesting_level descend() { return nesting_level(depth_); }

  [[nodiscard]] parcel finish() && { return std::move(parcel_); }

 private:
  [[noreturn]] DROVER_RUNTIME void refuse_size() const;

  std::size_t most_bytes_;
  std::size_t depth_ = 0;
  parcel parcel_;
  std::map<std::pair<const void*, resource_kind>, std::uint64_t> positions_;
};

/// Reads what a `parcel_writer` wrote. A crashing worker may send anything, so nothing is trusted.
class parcel_reader {
 public:
  explicit parcel_reader(std::string_view bytes, std::span<const resource> resources = {}) noexcept
      : rest_(bytes), resources_(resources) {}

  static void expect(bool sound) {
    if (!sound) fail("a message between processes is damaged");
  }

  void take(void* data, std::size_t size) {
    expect(size <= rest_.size());
    if (size > 0) std::memcpy(data, rest_.data(), size);
    rest_.remove_prefix(size);
  }

  /// Reads the length of a sequence whose elements take at least `element_size` bytes each.
  std::size_t take_count(std::size_t element_size) {
    std::uint64_t count = 0;
    take(&count, sizeof count);
    expect(count <= rest_.size() / element_size);
    return count;
  }

  template <class T>
  [[nodiscard]] std::shared_ptr<T> attached(std::uint64_t position, resource_kind kind) const {
    expect(position < resources_.size() && resources_[position].kind == kind);
    return std::static_pointer_cast<T>(resources_[position].object);
  }

  [[nodiscard]] nesting_level descend() { return nesting_level(depth_); }

  [[nodiscard]] bool done() const noexcept { return rest_.empty(); }

 private:
  std::string_view rest_;
  std::span<const resource> resources_;
  std::size_t depth_ = 0;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/wire/impl/parcel.ipp>
#endif
