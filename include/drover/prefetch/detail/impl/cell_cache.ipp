#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <drover/arena/arena.hpp>
#include <drover/prefetch/detail/cell_cache.hpp>

#if defined(__SANITIZE_THREAD__)
#define DROVER_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define DROVER_THREAD_SANITIZER
#endif
#endif

namespace drover::detail {

/// Copies whole words while a writer may be changing them. The copy is ordered after the atomic
/// accesses that precede it and before those that follow, so a sequence lock can judge it.
inline void copy_racing(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#ifdef DROVER_THREAD_SANITIZER  // which understands neither fences nor a race that is discarded
  for (std::size_t i = 0; i != bytes / sizeof(std::uint64_t); ++i) {
    __atomic_store_n(
        reinterpret_cast<std::uint64_t*>(to) + i,
        __atomic_load_n(reinterpret_cast<const std::uint64_t*>(from) + i, __ATOMIC_ACQUIRE),
        __ATOMIC_RELEASE);
  }
#else
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to, from, bytes);
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

cell_cache cell_cache::create(const arena& memory, std::size_t bytes) {
  cell_cache fresh(memory.allocate(dtype::uint8, {static_cast<std::int64_t>(bytes)}));
  std::construct_at(fresh.counters_);
  std::ranges::uninitialized_value_construct(fresh.cells_);
  return fresh;
}

bool cell_cache::seems_to_hold(address at) const noexcept {
  const cell& first = cells_[number(at, 0)];
  return first.tag == at.tag && writer_of(first.state) == 0;
}

void cell_cache::write(address at, std::span<const piece> pieces) const noexcept {
  const std::uint64_t edition = ++counters_->editions;
  const auto self = static_cast<std::uint64_t>(::getpid());
  const std::size_t end = pieces.back().offset + pieces.back().bytes.size();
  for (std::size_t part = (end + cell_bytes - 1) / cell_bytes; part-- > 0;) {
    const std::size_t n = number(at, part);
    std::uint64_t state = cells_[n].state;
    if (const pid_t writer = writer_of(state); writer != 0 && exists(writer)) return;
    const std::uint64_t next = (state | writer_mask) + 1;
    if (!cells_[n].state.compare_exchange_strong(state, next | self)) return;
    for (const piece& each : pieces) {
      const piece inside = clip(each, part);
      if (inside.bytes.empty()) continue;
      copy_racing(content(n) + inside.offset, inside.bytes.data(), inside.bytes.size());
    }
    cells_[n].tag.store(at.tag + part, std::memory_order_release);
    cells_[n].edition.store(edition, std::memory_order_release);
    cells_[n].state.store(next, std::memory_order_release);  // pairs with `read`'s first load
  }
}

bool cell_cache::read(address at, const piece& wanted, std::uint64_t& edition) const noexcept {
  for (std::size_t part = wanted.offset / cell_bytes;; ++part) {
    const piece inside = clip(wanted, part);
    if (inside.bytes.empty()) return true;
    const std::size_t n = number(at, part);
    const std::uint64_t state = cells_[n].state;
    if (writer_of(state) != 0 || cells_[n].tag != at.tag + part) return false;
    if (edition == 0) edition = cells_[n].edition;
    if (cells_[n].edition != edition) return false;
    copy_racing(inside.bytes.data(), content(n) + inside.offset, inside.bytes.size());
    if (cells_[n].state != state) return false;
  }
}

cell_cache::piece cell_cache::clip(const piece& whole, std::size_t part) noexcept {
  const std::size_t base = part * cell_bytes;
  const std::size_t begin = std::max(whole.offset, base);
  const std::size_t end = std::min(whole.offset + whole.bytes.size(), base + cell_bytes);
  if (begin >= end) return {};
  return {begin - base, whole.bytes.subspan(begin - whole.offset, end - begin)};
}

}  // namespace drover::detail

#undef DROVER_THREAD_SANITIZER
