#pragma once

// Futures in Boost.Asio: completion tokens and co_await.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/cancellation_type.hpp>
#include <boost/asio/execution/context.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/query.hpp>
#include <boost/asio/use_awaitable.hpp>

#include <drover/os/error.hpp>
#include <drover/pool/future.hpp>

namespace drover::detail {

/// Owns the handlers that wait for tasks, on behalf of an Asio context. If the context is destroyed
/// first they go with it, as its own pending handlers do. Thread-safe.
class DROVER_VISIBLE async_waits final : public boost::asio::execution_context::service {
 public:
  using key_type = async_waits;
  static inline boost::asio::execution_context::id id;

  explicit async_waits(boost::asio::execution_context& owner) : service(owner) {}

  /// Returns a function that calls `complete`, unless the context has shut down by then.
  std::function<void()> hold(std::function<void()> complete) {
    const std::scoped_lock lock(table_->mutex);
    table_->pending.emplace(++table_->last_key, std::move(complete));
    return [waits = table_, key = table_->last_key] {
      const std::scoped_lock held(waits->mutex);
      if (const auto found = waits->pending.extract(key)) found.mapped()();
    };
  }

 private:
  struct table {
    std::mutex mutex;
    std::map<std::uint64_t, std::function<void()>> pending;
    std::uint64_t last_key = 0;
  };

  void shutdown() override {
    std::unique_lock lock(table_->mutex);
    const auto abandoned = std::exchange(table_->pending, {});
    lock.unlock();  // a handler may own a pool, whose destructor completes tasks
  }

  std::shared_ptr<table> table_ = std::make_shared<table>();
};

}  // namespace drover::detail

namespace drover {

/// An Asio operation, with signature `void()`, that completes on the handler's executor when the
/// task has its outcome. Cancelling the operation cancels the task.
template <class T, boost::asio::completion_token_for<void()> Token>
auto async_wait(const future<T>& pending, Token&& token) {
  namespace asio = boost::asio;
  const auto start = []<class Handler>(Handler handler, const std::shared_ptr<detail::task>& task) {
    auto slot = asio::get_associated_cancellation_slot(handler);
    if (slot.is_connected()) {
      slot.assign([weak = std::weak_ptr(task)](asio::cancellation_type /*kind*/) {
        if (const auto running = weak.lock()) running->cancel({});
      });
    }
    auto work = asio::make_work_guard(handler);
    auto& waits = asio::use_service<detail::async_waits>(static_cast<asio::execution_context&>(
        asio::query(work.get_executor(), asio::execution::context)));
    auto state =
        std::make_shared<std::pair<Handler, decltype(work)>>(std::move(handler), std::move(work));
    task->when_complete(waits.hold([held = std::move(state)] {
      const auto guard = std::move(held->second);
      asio::post(guard.get_executor(), std::move(held->first));
    }));
  };
  return asio::async_initiate<Token, void()>(start, token, detail::future_access::task_of(pending));
}

/// Waits in an Asio coroutine, then returns the result or throws as `future::get` does. The future
/// must outlive the wait.
template <class T>
boost::asio::awaitable<T> async_get(future<T>& pending) {
  co_await drover::async_wait(pending, boost::asio::use_awaitable);
  co_return pending.get();
}

/// The same for a temporary future, which it keeps:
///
///     double loss = co_await drover::async_get(pool.submit<train>(x));
template <class T>
boost::asio::awaitable<T> async_get(future<T>&& pending) {
  return [](future<T> own) -> boost::asio::awaitable<T> {
    co_return co_await drover::async_get(own);
  }(std::move(pending));
}

}  // namespace drover
