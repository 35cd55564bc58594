#pragma once

#include <memory>
#include <utility>

#include <drover/os/mapping.hpp>

namespace drover::detail {

class block;

/// A writable mapping of one block. It covers that range alone, so that a stray write faults
/// instead of landing in a neighbour.
class block_window {
 public:
  block_window(std::shared_ptr<block> target, mapping pages) noexcept
      : target_(std::move(target)), pages_(std::move(pages)) {}

  [[nodiscard]] const std::shared_ptr<block>& target() const noexcept { return target_; }
  [[nodiscard]] const mapping& pages() const noexcept { return pages_; }

 private:
  std::shared_ptr<block> target_;
  mapping pages_;
};

}  // namespace drover::detail
