#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <drover/arena/detail/layout.hpp>
#include <drover/arena/tensor_interface.hpp>

namespace drover {

/// One field of a batch, in host memory. It is a private copy, so it may be written to, and it
/// stays valid while any copy or view of it lives, even after its queue is gone.
class batch_tensor
    : public detail::tensor_interface<batch_tensor, std::byte, detail::ownership::owns> {
 public:
  batch_tensor() = default;

 private:
  friend tensor_interface;
  friend detail::tensor_access;

  batch_tensor(std::shared_ptr<const void> owner, std::byte* storage, detail::layout layout)
      : tensor_interface(std::move(layout)), owner_(std::move(owner)), storage_(storage) {}

  [[nodiscard]] std::byte* storage() const noexcept { return storage_; }

  std::shared_ptr<const void> owner_;
  std::byte* storage_ = nullptr;
};

}  // namespace drover
