#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include <boost/asio/execution_context.hpp>

#include <drover/os/error.hpp>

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
