#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/wire/ids.hpp>
#include <drover/pool/detail/wire/parcel.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

class channel_queue;

/// A channel as one process sees it: the queue itself, or in a worker the way to the parent's.
class DROVER_VISIBLE channel_port {
 public:
  channel_port() = default;
  channel_port(const channel_port&) = delete;
  channel_port& operator=(const channel_port&) = delete;
  virtual ~channel_port() = default;

  /// Takes `message` only if the answer is `done`.
  virtual protocol::answer send(parcel& message, std::optional<seconds> timeout) = 0;
  virtual protocol::answer receive(parcel& message, std::optional<seconds> timeout) = 0;
  virtual void close() = 0;
  /// The queue, if it is in this process.
  virtual channel_queue* queue() noexcept { return nullptr; }
};

/// A bounded queue of parcels. Its lock never leaves this process. Thread-safe.
class channel_queue final : public channel_port {
 public:
  DROVER_RUNTIME explicit channel_queue(std::size_t capacity);

  DROVER_RUNTIME protocol::answer send(parcel& message, std::optional<seconds> timeout) override;

  DROVER_RUNTIME protocol::answer receive(parcel& message, std::optional<seconds> timeout) override;

  DROVER_RUNTIME void close() override;

  channel_queue* queue() noexcept override { return this; }

  /// Calls `observer` once, after the next change, in place of any that `key` gave before.
  /// Observers are called oldest first, so workers that wait are served in turn.
  DROVER_RUNTIME void on_next_change(const void* key, std::function<void()> observer);

 private:
  using watcher = std::pair<const void*, std::function<void()>>;

  template <class Ready>
  protocol::answer wait(std::unique_lock<std::mutex>& lock, std::optional<seconds> timeout,
                        Ready ready);

  DROVER_RUNTIME void announce(std::unique_lock<std::mutex>& lock);

  std::size_t capacity_;
  home_process home_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<parcel> messages_;
  std::vector<watcher> observers_;
  bool closed_ = false;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/task/impl/channel_queue.ipp>
#endif
