#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/block_window.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_interface.hpp>
#include <drover/arena/writable_tensor.hpp>

namespace drover {

shared_tensor writable_tensor::freeze() const {
  std::shared_ptr<detail::block> target = owner_ ? owner_->target() : nullptr;
  if (target) target->freeze();
  return detail::tensor_access::make<shared_tensor>(std::move(target), layout_);
}

std::byte* writable_tensor::storage() const {
  if (!owner_) return nullptr;
  owner_->target()->require_writable();
  return owner_->pages().data();
}

}  // namespace drover
