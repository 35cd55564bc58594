#pragma once

#include <type_traits>
#include <utility>

#include <drover/pool/detail/wire/signature.hpp>

namespace drover {

/// How each worker of a `process_pool<State>` makes its state. `setup` gives one.
template <class State>
class worker_setup {
 public:
  /// @private For `setup`.
  explicit worker_setup(detail::call work) : work_(std::move(work)) {}

 private:
  template <class>
  friend class process_pool;

  detail::call work_;
};

/// Each worker calls `Function(args...)` once, before its first task, and keeps the result until
/// it exits. The result never crosses a process, so it can be of any type.
template <auto Function, class... Args>
  requires detail::task_function<Function>
[[nodiscard]] worker_setup<detail::result_t<Function>> setup(Args&&... args) {
  return worker_setup<detail::result_t<Function>>(
      detail::setup_binding<Function>::make(std::forward<Args>(args)...));
}

}  // namespace drover
