#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <new>

#include <drover/arena/detail/reserve.hpp>
#include <drover/os/mapping.hpp>
#include <drover/os/this_process.hpp>
#include <drover/prefetch/detail/ring.hpp>

namespace drover::detail {

std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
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

slot_ring::slot_ring(std::size_t slots, std::size_t slot_bytes)
    : slots_(slots),
      slot_bytes_(slot_bytes),
      bytes_(round_up(slots * slot_bytes, page_size())),
      memory_(allocate_pages(bytes_)) {
  free_.reserve(slots);
  for (std::size_t i = slots; i-- > 0;) free_.push_back(memory_.get() + (i * slot_bytes));
}

std::shared_ptr<std::byte> slot_ring::try_acquire() {
  std::unique_lock lock(mutex_);
  if (free_.empty()) return nullptr;
  std::byte* const slot = free_.back();
  free_.pop_back();
  lock.unlock();
  return {slot, [ring = shared_from_this()](std::byte* released) {
            if (!ring->home_.is_here()) return;  // a thread may have held the lock at the fork
            const std::scoped_lock guard(ring->mutex_);
            ring->free_.push_back(released);
          }};
}

}  // namespace drover::detail
