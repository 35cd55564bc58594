#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/device/gpu.hpp>
#include <drover/pool/detail/parent/pool_core.hpp>
#include <drover/pool/detail/wire/signature.hpp>
#include <drover/pool/future.hpp>
#include <drover/pool/options.hpp>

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

namespace detail {

struct pool_access;

/// A function from a task's arguments to its options.
template <class F, class... Args>
concept options_function = std::is_invocable_r_v<task_options, const F&, const Args&...>;

template <class... Args>
inline constexpr bool leads_with_options = false;
template <class First, class... Rest>
inline constexpr bool leads_with_options<First, Rest...> =
    std::same_as<std::remove_cvref_t<First>, task_options> || options_function<First, Rest...>;

template <auto Function, class State, class... Args>
task_spec describe_task(task_options options, Args&&... args) {
  static const std::string name = function_name<Function>();
  if (options.name.empty()) options.name = name;
  return {.work = task_binding<Function, State>::make(std::forward<Args>(args)...),
          .options = std::move(options)};
}

}  // namespace detail

/// Runs functions in supervised worker processes. Whatever a task does, it fails alone.
///
/// `Function` is a function, or a lambda with no captures, named at compile time. Its arguments are
/// copied when it is submitted, except that tensors in an arena are shared. If its first parameter
/// is a reference to `State`, the worker supplies it. Every member is thread-safe.
///
/// On the CPU, tasks of under 5 ms are sent ahead, unless they have a channel, timeout, log or
/// booking. A failure's output may then hold its neighbours' lines. If the fork server is killed,
/// its workers die and the pool starts another, but what their tasks started is left running.
/// SIGKILL to the process group reaches the server only if that group leads its session.
///
/// An idle pool uses no CPU. `get` stays awake for up to 60 µs when its task is the only one.
template <class State = void>
class process_pool {
  template <auto Function>
  using future_of = future<detail::result_t<Function>>;
  using admission = detail::pool_core::admission;

 public:
  /// A pool whose workers keep no state. Throws `error` if `init` has not been called, an option is
  /// wrong, or a GPU is missing.
  explicit process_pool(pool_options options = {})
    requires std::is_void_v<State>
      : core_(std::move(options), std::nullopt) {}

  /// A pool whose workers each make a `State`, as `setup<Function>(args...)` describes. Throws as
  /// the other constructor does.
  process_pool(pool_options options, worker_setup<State> prepare)
      : core_(std::move(options), std::move(prepare.work_)) {}

  process_pool(const process_pool&) = delete;
  process_pool& operator=(const process_pool&) = delete;

  /// Cancels every unfinished task and returns when no process of the pool is left; call `wait`
  /// first to let them finish. After `request_stop`, running tasks keep their grace. If SIGINT or
  /// SIGTERM stopped the pool, and it is the last, the signal now ends the program.
  ~process_pool() = default;

  /// Queues `Function(args...)`. Never blocks.
  template <auto Function, class... Args>
    requires detail::task_function<Function> && (!detail::leads_with_options<Args...>)
  future_of<Function> submit(Args&&... args) {
    return submit<Function>(task_options{}, std::forward<Args>(args)...);
  }

  /// The same, with options for this task.
  template <auto Function, class... Args>
    requires detail::task_function<Function>
  future_of<Function> submit(task_options options, Args&&... args) {
    return std::move(
        *enqueue<Function>(admission::always, std::move(options), std::forward<Args>(args)...));
  }

  /// The same, with the options that `choose(args...)` returns, such as a need for memory.
  template <auto Function, class Choose, class... Args>
    requires detail::task_function<Function> && detail::options_function<Choose, Args...>
  future_of<Function> submit(const Choose& choose, Args&&... args) {
    task_options options = std::invoke(choose, std::as_const(args)...);
    return submit<Function>(std::move(options), std::forward<Args>(args)...);
  }

  /// Like `submit`, but returns nothing if `max_waiting` tasks are waiting already.
  template <auto Function, class... Args>
    requires detail::task_function<Function> && (!detail::leads_with_options<Args...>)
  [[nodiscard]] std::optional<future_of<Function>> try_submit(Args&&... args) {
    return try_submit<Function>(task_options{}, std::forward<Args>(args)...);
  }

  /// The same, with options for this task.
  template <auto Function, class... Args>
    requires detail::task_function<Function>
  [[nodiscard]] std::optional<future_of<Function>> try_submit(task_options options,
                                                              Args&&... args) {
    return enqueue<Function>(admission::if_room, std::move(options), std::forward<Args>(args)...);
  }

  /// Queues `Function(item, rest...)` for each item, and returns their futures in order.
  template <auto Function, std::ranges::input_range Range, class... Rest>
    requires detail::task_function<Function>
  [[nodiscard]] std::vector<future_of<Function>> map(Range&& items, const Rest&... rest) {
    return map<Function>(task_options{}, std::forward<Range>(items), rest...);
  }

  /// The same, with these options for every task.
  template <auto Function, std::ranges::input_range Range, class... Rest>
    requires detail::task_function<Function>
  [[nodiscard]] std::vector<future_of<Function>> map(const task_options& options, Range&& items,
                                                     const Rest&... rest) {
    return map<Function>([&](const auto&...) { return options; }, std::forward<Range>(items),
                         rest...);
  }

  /// The same, with the options that `choose(item, rest...)` returns for each task.
  template <auto Function, class Choose, std::ranges::input_range Range, class... Rest>
    requires detail::task_function<Function> &&
             detail::options_function<Choose, std::ranges::range_value_t<Range>, Rest...>
  [[nodiscard]] std::vector<future_of<Function>> map(const Choose& choose, Range&& items,
                                                     const Rest&... rest) {
    constexpr std::size_t batch = 256;  // so that work starts while the rest is serialised
    std::vector<future_of<Function>> futures;
    std::vector<detail::task_spec> specs;
    const auto flush = [&] {
      for (const auto& queued : core_.submit(std::exchange(specs, {}), admission::always)) {
        futures.push_back(detail::future_access::make<detail::result_t<Function>>(queued));
      }
    };
    for (const auto& item : items) {
      specs.push_back(detail::describe_task<Function, State>(std::invoke(choose, item, rest...),
                                                             item, rest...));
      if (specs.size() == batch) flush();
    }
    flush();
    return futures;
  }

  /// Returns when no task is unfinished.
  void wait() const { core_.wait(); }

  /// Fails waiting and later tasks as `interrupted`, and asks running ones to stop. They are
  /// killed after `stop_grace`; one that returns first keeps its result. Does not wait.
  void request_stop() { core_.request_stop(); }
  /// Whether `request_stop` has been called, or SIGINT or SIGTERM has stopped the pool.
  [[nodiscard]] bool stop_requested() const noexcept { return core_.stop_requested(); }

  /// The options, with the pool's own choices in place of zeros.
  [[nodiscard]] const pool_options& options() const noexcept { return core_.config().options; }
  /// The GPUs in use; none if the pool runs on the CPU.
  [[nodiscard]] const std::vector<gpu>& gpus() const noexcept {
    return core_.config().devices.gpus;
  }

 private:
  friend detail::pool_access;

  template <auto Function, class... Args>
  std::optional<future_of<Function>> enqueue(admission rule, task_options options, Args&&... args) {
    std::vector<detail::task_spec> specs;
    specs.push_back(
        detail::describe_task<Function, State>(std::move(options), std::forward<Args>(args)...));
    const auto queued = core_.submit(std::move(specs), rule);
    if (queued.empty()) return std::nullopt;
    return detail::future_access::make<detail::result_t<Function>>(queued.front());
  }

  detail::pool_core core_;
};

process_pool() -> process_pool<void>;
process_pool(pool_options) -> process_pool<void>;

namespace detail {

struct pool_access {
  template <class State>
  static pool_core& core_of(process_pool<State>& pool) noexcept {
    return pool.core_;
  }
};

}  // namespace detail
}  // namespace drover
