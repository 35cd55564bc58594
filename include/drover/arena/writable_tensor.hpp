#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/strided.hpp>
#include <drover/arena/shared_tensor.hpp>

namespace drover {

/// A tensor in shared memory that is still being filled. A task that takes one as a parameter
/// writes to the caller's memory; keeping writers apart, by slices say, is then up to you.
class writable_tensor
    : public detail::strided<writable_tensor, std::byte, detail::ownership::owns> {
 public:
  writable_tensor() = default;

  /// Makes the whole allocation read-only, in place and for good, and returns this view of it.
  /// Afterwards asking any writable handle for its data throws, and a write through an older
  /// pointer faults. Throws `error` while a task holds the tensor for writing.
  [[nodiscard]] shared_tensor freeze() const {
    std::shared_ptr<detail::block> target = owner_ ? owner_->target() : nullptr;
    if (target) target->freeze();
    return detail::tensor_access::make<shared_tensor>(std::move(target), layout_);
  }

 private:
  friend strided;
  friend detail::tensor_access;

  writable_tensor(std::shared_ptr<detail::block::window> owner, detail::layout layout)
      : strided(std::move(layout)), owner_(std::move(owner)) {}

  [[nodiscard]] std::byte* storage() const {
    if (!owner_) return nullptr;
    owner_->target()->require_writable();
    return owner_->pages().data();
  }

  std::shared_ptr<detail::block::window> owner_;  // null if there are no elements
};

}  // namespace drover
