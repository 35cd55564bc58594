#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/pool/detail/gang/gang_watch.hpp>
#include <drover/pool/future.hpp>
#include <drover/pool/gang.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/process_pool.hpp>

namespace drover {

/// The outcome of a gang. As with a `future`, it may outlive its pool, and dropping it neither
/// waits nor cancels. `get` is for one thread; the const members may be called from any.
template <class T>
class [[nodiscard]] gang_future {
 public:
  /// The ranks' results in rank order, or `void` if they return nothing.
  using value_type = std::conditional_t<std::is_void_v<T>, void, std::vector<T>>;

  gang_future() = default;
  /// @private For `launch`.
  explicit gang_future(std::shared_ptr<detail::gang_watch> watch) : watch_(std::move(watch)) {
    for (const auto& rank : watch_->ranks()) ranks_.push_back(detail::future_access::make<T>(rank));
  }
  gang_future(gang_future&&) noexcept = default;
  gang_future& operator=(gang_future&&) noexcept = default;
  gang_future(const gang_future&) = delete;
  gang_future& operator=(const gang_future&) = delete;
  ~gang_future() = default;

  /// Waits for every rank to end. Then returns their results in rank order, or throws the
  /// `task_error` of the first that failed. Asking for the results twice throws `error`.
  value_type get() {
    if (const auto failed = state().wait()) static_cast<void>(ranks_[*failed].get());
    if constexpr (std::is_void_v<T>) {
      for (future<T>& rank : ranks_) rank.get();
    } else {
      std::vector<T> results;
      results.reserve(ranks_.size());
      for (future<T>& rank : ranks_) results.push_back(rank.get());
      return results;
    }
  }

  /// Blocks until every rank has ended. A failure is not thrown until `get`.
  void wait() const { state().wait(); }
  /// Waits for at most `limit`. Returns whether every rank has ended.
  [[nodiscard]] bool wait_for(seconds limit) const { return state().wait_for(limit); }
  /// Whether every rank has ended. Does not wait.
  [[nodiscard]] bool ready() const { return wait_for(seconds::zero()); }

  /// Cancels every rank, as `future::cancel` does.
  void cancel(seconds grace = {}) const { state().cancel(grace); }

  /// False if default-constructed or moved from. Every other member then throws `error`.
  [[nodiscard]] bool valid() const noexcept { return watch_ != nullptr; }

 private:
  [[nodiscard]] const detail::gang_watch& state() const {
    if (!watch_) detail::fail("this future has no gang; it was moved from or never assigned");
    return *watch_;
  }

  std::shared_ptr<detail::gang_watch> watch_;
  std::vector<future<T>> ranks_;
};

/// How many ranks `launch` starts, and what each needs. Each rank takes 2 MiB of the pool's arena.
/// Under `DROVER_INLINE` there can be only one.
struct gang_options {
  /// How many ranks. Zero means as many as the pool can run at once.
  std::size_t size = 0;
  /// If the pool has GPUs, whether each rank needs a different one.
  bool own_gpu = true;
  /// The options of each rank's task. They may not ask for retries.
  task_options task{};
};

namespace detail {

/// The number of ranks to start. Throws `error` if the pool could never run them together.
DROVER_RUNTIME std::size_t gang_size(const pool_core& pool, const gang_options& options);

}  // namespace detail

/// Queues ranks of `Function(gang, args...)` that start together, when the pool has a worker and
/// memory for each. If one fails the others are asked to stop, and are killed after the pool's
/// `stop_grace`. Never blocks. Throws `error` if the pool is too small. Thread-safe.
template <auto Function, class State, class... Args>
  requires detail::task_function<Function>
gang_future<detail::result_t<Function>> launch(process_pool<State>& pool,
                                               const gang_options& options, const Args&... args) {
  detail::pool_core& core = detail::pool_access::core_of(pool);
  const std::size_t size = detail::gang_size(core, options);
  auto watch = std::make_shared<detail::gang_watch>(pool.options(), size);
  std::vector<detail::task_spec> ranks;
  for (std::size_t r = 0; r != size; ++r) {
    detail::task_spec& rank = ranks.emplace_back(
        detail::describe_task<Function, State>(options.task, watch->member(r), args...));
    rank.options.name += detail::concat(", rank ", r);
    rank.options.retries = 0;
    rank.own_gpu = options.own_gpu && !pool.gpus().empty();
  }
  watch->follow(core.submit(std::move(ranks), detail::pool_core::admission::as_gang));
  return gang_future<detail::result_t<Function>>(std::move(watch));
}

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/impl/launch.ipp>
#endif
