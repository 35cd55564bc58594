#pragma once

#include <functional>
#include <memory>
#include <utility>

namespace drover::detail {

/// A token that calls `action`, which must not throw, when its last copy is dropped.
[[nodiscard]] inline std::shared_ptr<void> on_release(std::function<void()> action) {
  class guard {
   public:
    explicit guard(std::function<void()> a) : action_(std::move(a)) {}
    guard(const guard&) = delete;
    guard& operator=(const guard&) = delete;
    ~guard() { action_(); }

   private:
    std::function<void()> action_;
  };
  return std::make_shared<guard>(std::move(action));
}

}  // namespace drover::detail
