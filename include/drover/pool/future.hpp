#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/pool/detail/task/task.hpp>
#include <drover/pool/detail/wire/serialize.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/task_error.hpp>

namespace drover {

namespace detail {
struct future_access;
}

/// The outcome of one task. It may outlive its pool.
///
/// Dropping a future neither waits nor cancels: the task runs and its outcome is discarded.
/// `get` is for one thread; the const members may be called from any.
template <class T>
class [[nodiscard]] future {
 public:
  using value_type = T;

  future() = default;
  future(future&&) noexcept = default;
  future& operator=(future&&) noexcept = default;
  future(const future&) = delete;
  future& operator=(const future&) = delete;
  ~future() = default;

  /// Waits, then returns the result or throws `task_error`. The result is moved out, so asking
  /// for it twice throws `error`.
  T get() {
    if (taken_) detail::fail("the result of task ", id(), " has been taken already");
    [[maybe_unused]] const detail::parcel result = state().take();
    taken_ = true;
    if constexpr (!std::is_void_v<T>) return detail::unpack<T>(result);
  }

  /// Blocks until the task has its outcome. A failure is not thrown until `get`.
  void wait() const { state().wait(std::nullopt); }
  /// Waits for at most `limit`. Returns whether the task has its outcome.
  [[nodiscard]] bool wait_for(seconds limit) const { return state().wait(limit); }
  /// Whether the task has its outcome, so that `get` would not wait for it.
  [[nodiscard]] bool ready() const { return wait_for(seconds::zero()); }

  /// A waiting task never starts. A running one is asked to stop and is killed after `grace`; if
  /// it returns first, its result stands. Does not wait.
  void cancel(seconds grace = {}) const { state().cancel(grace); }

  /// The task's number. A pool's tasks count from 1 in order of submission.
  [[nodiscard]] std::uint64_t id() const { return state().spec().id; }
  /// Where and when the task has run so far.
  [[nodiscard]] std::vector<attempt> attempts() const { return state().attempts(); }
  /// False if default-constructed or moved from. Every other member then throws `error`.
  [[nodiscard]] bool valid() const noexcept { return task_ != nullptr; }

 private:
  friend detail::future_access;

  [[nodiscard]] detail::task& state() const {
    if (!task_) detail::fail("this future has no task; it was moved from or never assigned");
    return *task_;
  }

  std::shared_ptr<detail::task> task_;
  bool taken_ = false;
};

namespace detail {

struct future_access {
  template <class T>
  static future<T> make(const std::shared_ptr<task>& shared) {
    future<T> result;
    result.task_ = shared;
    return result;
  }
  template <class T>
  static std::shared_ptr<task> task_of(const future<T>& pending) {
    return {pending.task_, &pending.state()};
  }
};

}  // namespace detail
}  // namespace drover
