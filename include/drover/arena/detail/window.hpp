#pragma once

#include <memory>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/os/mapping.hpp>

namespace drover::detail {

class block::window {
 public:
  explicit window(std::shared_ptr<block> target)
      : target_(std::move(target)),
        pages_(target_->home()->fd(), target_->offset(), target_->size(), access::read_write) {}

  [[nodiscard]] const std::shared_ptr<block>& target() const noexcept { return target_; }
  [[nodiscard]] const mapping& pages() const noexcept { return pages_; }

 private:
  std::shared_ptr<block> target_;
  mapping pages_;
};

}  // namespace drover::detail
