#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <drover/pool/detail/task/channel_queue.hpp>
#include <drover/pool/detail/wire/serialize.hpp>
#include <drover/pool/detail/wire/serialize_tensors.hpp>
#include <drover/pool/options.hpp>

namespace drover {

namespace detail {
class event_waiter;
}

/// A channel's `send` or `receive` ran out of time, and had no effect.
class DROVER_VISIBLE channel_timeout : public error {
 public:
  using error::error;
};

/// A bounded first-in, first-out queue between any number of tasks and the process that made it.
/// Pass it to tasks like any argument; copies refer to the same queue. Every member is thread-safe.
///
/// The queue lives in the process that made it, so a message outlives its sender, and the death
/// of a sender or receiver blocks nobody. A task that is waiting when it is asked to stop gets an
/// `error`. A SIGTERM to its worker alone does not end the wait.
template <class T>
class channel {
 public:
  /// Holds up to `capacity` messages. Throws `error` if that is zero.
  explicit channel(std::size_t capacity)
      : port_(std::make_shared<detail::channel_queue>(capacity)) {
    if (capacity == 0) detail::fail("a channel needs a capacity of at least one message");
  }

  /// Waits for room. Returns false, having sent nothing, if the channel is closed.
  /// Throws `channel_timeout` if a timeout is given and passes.
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  bool send(const T& value, std::optional<seconds> timeout = {}) const {
    detail::parcel message = detail::pack(value);
    return went_through(port_->send(message, checked(timeout)), "room in");
  }

  /// Waits for a message. Returns nothing once the channel is closed and empty.
  /// Throws `channel_timeout` if a timeout is given and passes.
  [[nodiscard]] std::optional<T> receive(std::optional<seconds> timeout = {}) const {
    detail::parcel message;
    if (!went_through(port_->receive(message, checked(timeout)), "a message on"))
      return std::nullopt;
    return detail::unpack<T>(message);
  }

  /// Ends sending for everyone and wakes all who wait. Queued messages can still be received.
  void close() const { port_->close(); }

 private:
  friend detail::event_waiter;
  friend detail::wire<channel>;

  explicit channel(std::shared_ptr<detail::channel_port> port) : port_(std::move(port)) {}

  static std::optional<seconds> checked(std::optional<seconds> timeout) {
    if (timeout && std::isnan(timeout->count())) detail::fail("a channel's timeout cannot be NaN");
    return timeout;
  }

  static bool went_through(detail::protocol::answer status, const char* awaited) {
    using enum detail::protocol::answer;
    if (status == timed_out) {
      throw channel_timeout(detail::concat("timed out waiting for ", awaited, " a channel"));
    }
    if (status == stopped) detail::fail("asked to stop while waiting for ", awaited, " a channel");
    return status == done;
  }

  std::shared_ptr<detail::channel_port> port_;
};

template <class T>
struct detail::wire<channel<T>> {
  static void write(parcel_writer& out, const channel<T>& value) {
    write_value(out, out.attach({.kind = resource_kind::channel, .object = value.port_}));
  }
  static channel<T> read(parcel_reader& in) {
    return channel<T>(
        in.attached<channel_port>(read_value<std::uint64_t>(in), resource_kind::channel));
  }
};

}  // namespace drover
