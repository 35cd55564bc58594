#pragma once

#include <memory>
#include <utility>

namespace drover::detail {

/// A token that calls `action`, which must not throw, when its last copy is dropped.
template <class Action>
[[nodiscard]] std::shared_ptr<void> on_release(Action action) {
  class guard {
   public:
    explicit guard(Action a) : action_(std::move(a)) {}
    guard(const guard&) = delete;
    guard& operator=(const guard&) = delete;
    ~guard() { action_(); }

   private:
    Action action_;
  };
  return std::make_shared<guard>(std::move(action));
}

}  // namespace drover::detail
