#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/tensor_interface.hpp>

namespace drover {

/// A read-only tensor in shared memory. Copies, views and tasks that receive it all see the same
/// bytes, which are freed when the last of them, in any process, lets go or dies.
///
/// Any number of threads may read one. The default is an empty float32 tensor of shape [0].
class shared_tensor
    : public detail::tensor_interface<shared_tensor, const std::byte, detail::ownership::owns> {
 public:
  shared_tensor() = default;

 private:
  friend tensor_interface;
  friend detail::tensor_access;

  shared_tensor(std::shared_ptr<detail::block> owner, detail::layout layout)
      : tensor_interface(std::move(layout)),
        owner_(std::move(owner)),
        storage_(owner_ ? owner_->data() : nullptr) {}

  [[nodiscard]] const std::byte* storage() const noexcept { return storage_; }

  std::shared_ptr<detail::block> owner_;  // null if there are no elements
  const std::byte* storage_ = nullptr;
};

}  // namespace drover
