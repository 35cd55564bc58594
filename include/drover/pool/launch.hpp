#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/pool/detail/gang/gang_watch.hpp>
#include <drover/pool/gang.hpp>
#include <drover/pool/gang_future.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/process_pool.hpp>

namespace drover {

/// How many ranks `launch` starts, and what each needs.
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
