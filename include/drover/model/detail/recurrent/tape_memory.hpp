#pragma once

// The memory in which a forward pass leaves its records for the backward pass.

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <new>

#include <torch/types.h>

#include <drover/os/linkage.hpp>

namespace drover::detail::recurrent {

/// Keeps large tapes from one training step to the next, on huge pages. `malloc` often returns them
/// to the system, and faulting their pages in again takes about as long as the forward pass.
class DROVER_VISIBLE tape_memory {
 public:
  static constexpr std::size_t huge_page = std::size_t{2} << 20U;
  static constexpr std::size_t most_idle_bytes = 64 * huge_page;

  /// This must outlive the tensor.
  [[nodiscard]] torch::Tensor new_tape(std::int64_t floats) {
    const std::size_t bytes = static_cast<std::size_t>(floats) * sizeof(float);
    if (bytes < huge_page / 2) return at::empty({floats}, at::kFloat);
    const auto taken = std::make_shared<blocks>(take((bytes + huge_page - 1) / huge_page));
    return at::from_blob(
        taken->front().memory.get(), {floats}, [this, taken](void*) { give_back(*taken); },
        at::kFloat);
  }

  [[nodiscard]] std::size_t idle_bytes() const {
    const std::scoped_lock lock(mutex_);
    return idle_pages_ * huge_page;
  }

 private:
  struct release {
    void operator()(void* memory) const noexcept {
      ::operator delete(memory, std::align_val_t{huge_page});
    }
  };
  struct block {
    std::unique_ptr<void, release> memory;
    std::size_t pages;
  };
  /// A block keeps its node, so that giving it back cannot fail.
  using blocks = std::list<block>;

  blocks take(std::size_t pages) {
    blocks one;
    const std::scoped_lock lock(mutex_);
    const auto suits = [&](const block& idle) {
      return idle.pages >= pages && idle.pages <= 2 * pages;
    };
    if (const auto found = std::ranges::find_if(idle_, suits); found != idle_.end()) {
      idle_pages_ -= found->pages;
      one.splice(one.end(), idle_, found);
    } else {
      one.push_back({{::operator new(pages * huge_page, std::align_val_t{huge_page}), {}}, pages});
      ::madvise(one.front().memory.get(), pages * huge_page, MADV_HUGEPAGE);
    }
    return one;
  }

  void give_back(blocks& one) noexcept {
    const std::scoped_lock lock(mutex_);
    idle_pages_ += one.front().pages;
    idle_.splice(idle_.begin(), one);
    for (; idle_pages_ * huge_page > most_idle_bytes; idle_.pop_back()) {
      idle_pages_ -= idle_.back().pages;
    }
  }

  mutable std::mutex mutex_;
  blocks idle_;  // the latest first, since it may still be in the cache
  std::size_t idle_pages_ = 0;
};

}  // namespace drover::detail::recurrent
