#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_interface.hpp>
#include <drover/os/linkage.hpp>

namespace drover {

/// A tensor in shared memory that is still being filled. A task that takes one as a parameter
/// writes to the caller's memory; keeping writers apart, by slices say, is then up to you.
class writable_tensor
    : public detail::tensor_interface<writable_tensor, std::byte, detail::ownership::owns> {
 public:
  writable_tensor() = default;

  /// Makes the whole allocation read-only, in place and for good, and returns this view of it.
  /// Afterwards asking any writable handle for its data throws, and a write through an older
  /// pointer faults. Throws `error` while a task holds the tensor for writing.
  [[nodiscard]] DROVER_RUNTIME shared_tensor freeze() const;

 private:
  friend tensor_interface;
  friend detail::tensor_access;

  writable_tensor(std::shared_ptr<detail::block_window> owner, detail::layout layout)
      : tensor_interface(std::move(layout)), owner_(std::move(owner)) {}

  [[nodiscard]] DROVER_RUNTIME std::byte* storage() const;

  std::shared_ptr<detail::block_window> owner_;  // null if there are no elements
};

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/arena/impl/writable_tensor.ipp>
#endif
