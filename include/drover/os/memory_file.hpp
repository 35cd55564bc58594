#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <limits>

#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>

namespace drover::detail {

/// The largest file that this process may make. Asking for more would raise SIGXFSZ.
inline std::size_t file_size_limit() noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  return std::min<std::size_t>(limit.rlim_cur, std::numeric_limits<off_t>::max());
}

/// Nameless memory that the kernel frees with its last holder. It starts with no pages.
inline unique_fd make_memory_file(const char* label, std::size_t size) {
  if (size > file_size_limit()) {
    throw out_of_memory(size, file_size_limit(),
                        "Shared memory counts as a file: raise the limit with `ulimit -f`.");
  }
  const standard_numbers_held streams;
  unique_fd file =
      checked_fd(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory");
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0) fail_errno("size shared memory");
  ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
  return file;
}

/// Gives a range its pages, so that touching it cannot raise SIGBUS. Returns the bytes reserved,
/// which are fewer than `size` if the kernel ran out.
///
/// On older kernels a signal undoes a whole `fallocate`, so the range goes in pieces, and the
/// pieces shrink until they fit between signals.
template <class Fallocate = decltype(&::fallocate)>
std::size_t reserve_pages(int fd, std::size_t offset, std::size_t size,
                          Fallocate allocate = &::fallocate) {
  constexpr std::size_t smallest_piece = std::size_t{64} << 10U;
  std::size_t piece = std::size_t{8} << 20U;
  std::size_t done = 0;
  while (done < size) {
    const std::size_t n = std::min(piece, size - done);
    if (allocate(fd, 0, static_cast<off_t>(offset + done), static_cast<off_t>(n)) == 0) {
      done += n;
    } else if (errno == EINTR) {
      piece = std::max(piece / 2, smallest_piece);
    } else if (errno == ENOMEM || errno == ENOSPC) {
      break;
    } else {
      fail_errno("reserve ", exact_bytes(size), " of shared memory");
    }
  }
  return done;
}

/// Makes a range read as zeros, in every process that maps it, and returns its pages to the system
/// if that takes them back: gVisor does not. Returns false if the old values are still there.
[[nodiscard]] inline bool release_pages(int fd, std::size_t offset, std::size_t size) noexcept {
  if (uninterrupted([&] {
        return ::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                           static_cast<off_t>(offset), static_cast<off_t>(size));
      }) == 0) {
    return true;
  }
  void* const pages = ::mmap(nullptr, size, PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
  if (pages == MAP_FAILED) return false;
  std::memset(pages, 0, size);
  ::munmap(pages, size);
  return true;
}

/// Makes the kernel refuse every new way of writing to the file (Linux 5.1 and later).
/// F_SEAL_WRITE would fail while any writable mapping remains.
inline void seal_against_writes(int fd) noexcept {
  constexpr int seal_future_write = 0x10;  // F_SEAL_FUTURE_WRITE, which older C libraries lack
  ::fcntl(fd, F_ADD_SEALS, seal_future_write);
}

}  // namespace drover::detail
