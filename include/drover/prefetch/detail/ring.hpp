#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <vector>

#include <drover/arena/detail/reserve.hpp>
#include <drover/os/error.hpp>
#include <drover/os/mapping.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail {

/// Whole pages, so that pinning them touches nothing else. Throws `out_of_memory`.
inline std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
  try {
    process_wide<headroom_check>().require(bytes, 0, bytes);
  } catch (const out_of_memory& e) {
    throw out_of_memory(e.needed(), e.available(),
                        "A prefetch queue has no room for its batches: lower batch_size or depth, "
                        "or keep fewer of them.");
  }
  const std::align_val_t page{page_size()};
  return {static_cast<std::byte*>(::operator new(round_up(bytes, page_size()), page)),
          [page](std::byte* memory) { ::operator delete(memory, page); }};
}

/// Equal slots in one allocation, which lives as long as any of them is held. Thread-safe.
class slot_ring : public std::enable_shared_from_this<slot_ring> {
 public:
  slot_ring(std::size_t slots, std::size_t slot_bytes)
      : slots_(slots),
        slot_bytes_(slot_bytes),
        bytes_(round_up(slots * slot_bytes, page_size())),
        memory_(allocate_pages(bytes_)) {
    free_.reserve(slots);
    for (std::size_t i = slots; i-- > 0;) free_.push_back(memory_.get() + (i * slot_bytes));
  }

  [[nodiscard]] std::size_t slots() const noexcept { return slots_; }
  [[nodiscard]] std::size_t slot_bytes() const noexcept { return slot_bytes_; }
  [[nodiscard]] std::span<std::byte> memory() const noexcept { return {memory_.get(), bytes_}; }

  /// The slot that came back last, and so is likeliest to be in a cache; null if all are held. It
  /// comes back when its last copy is dropped.
  [[nodiscard]] std::shared_ptr<std::byte> try_acquire() {
    std::unique_lock lock(mutex_);
    if (free_.empty()) return nullptr;
    std::byte* const slot = free_.back();
    free_.pop_back();
    lock.unlock();
    return {slot, [ring = shared_from_this()](std::byte* released) {
              const std::scoped_lock guard(ring->mutex_);
              ring->free_.push_back(released);
            }};
  }

 private:
  std::size_t slots_;
  std::size_t slot_bytes_;
  std::size_t bytes_;
  std::shared_ptr<std::byte> memory_;
  std::mutex mutex_;
  std::vector<std::byte*> free_;
};

}  // namespace drover::detail
