#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

/// Whole pages, so that pinning them touches nothing else. Throws `out_of_memory`.
DROVER_RUNTIME std::shared_ptr<std::byte> allocate_pages(std::size_t bytes);

/// Equal slots in one allocation, which lives as long as any of them is held. Thread-safe.
class slot_ring : public std::enable_shared_from_this<slot_ring> {
 public:
  DROVER_RUNTIME slot_ring(std::size_t slots, std::size_t slot_bytes);

  [[nodiscard]] std::size_t slots() const noexcept { return slots_; }
  [[nodiscard]] std::size_t slot_bytes() const noexcept { return slot_bytes_; }
  [[nodiscard]] std::span<std::byte> memory() const noexcept { return {memory_.get(), bytes_}; }

  /// The slot that came back last, and so is likeliest to be in a cache; null if all are held. It
  /// comes back when its last copy is dropped.
  [[nodiscard]] DROVER_RUNTIME std::shared_ptr<std::byte> try_acquire();

 private:
  std::size_t slots_;
  std::size_t slot_bytes_;
  std::size_t bytes_;
  std::shared_ptr<std::byte> memory_;
  home_process home_;
  std::mutex mutex_;
  std::vector<std::byte*> free_;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/ring.ipp>
#endif
