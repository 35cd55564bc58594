#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>

#include <boost/interprocess/exceptions.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include <drover/os/error.hpp>

namespace drover::detail {

inline std::size_t page_size() noexcept {
  return boost::interprocess::mapped_region::get_page_size();
}

constexpr std::size_t round_up(std::size_t value, std::size_t multiple) noexcept {
  return (value + multiple - 1) / multiple * multiple;
}

enum class access : bool { read_only, read_write };

/// A shared mapping of part of a file, left out of core dumps. It outlives the descriptor.
class mapping {
 public:
  mapping() = default;

  /// `offset` is a multiple of the page size and `size` is not zero.
  mapping(int fd, std::size_t offset, std::size_t size, access mode) {
    namespace ipc = boost::interprocess;
    try {
      region_ = ipc::mapped_region(borrowed{fd},
                                   mode == access::read_write ? ipc::read_write : ipc::read_only,
                                   static_cast<ipc::offset_t>(offset), size);
    } catch (const ipc::interprocess_exception& e) {
      fail("cannot map ", exact_bytes(size), ": ", describe_errno(e.get_native_error()),
           e.get_native_error() == ENOMEM ? "; raise `ulimit -v` or vm.max_map_count" : "");
    }
    ::madvise(data(), size, MADV_DONTDUMP);
  }

  [[nodiscard]] std::byte* data() const noexcept {
    return static_cast<std::byte*>(region_.get_address());
  }
  [[nodiscard]] std::size_t size() const noexcept { return region_.get_size(); }

  /// Makes every later write through this mapping fault.
  void protect() const {
    if (::mprotect(data(), size(), PROT_READ) != 0) fail_errno("make shared memory read-only");
  }

  /// Fills the page tables in one call, which is far cheaper than a fault for each page.
  /// Only a hint: kernels before 5.14 refuse it.
  void populate() const noexcept {
    constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older C libraries lack
    ::madvise(data(), size(), populate_write);
  }

 private:
  struct borrowed {
    int fd;
    [[nodiscard]] boost::interprocess::mapping_handle_t get_mapping_handle() const noexcept {
      return {.handle = fd, .is_xsi = false};
    }
  };

  boost::interprocess::mapped_region region_;
};

}  // namespace drover::detail
