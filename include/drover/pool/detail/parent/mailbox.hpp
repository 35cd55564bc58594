#pragma once

#include <memory>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include <drover/os/this_process.hpp>

namespace drover::detail {

/// Lets any thread, at any time, run something on the supervisor's thread on behalf of an object
/// that lives there. If the object or the pool has gone by then, nothing runs.
class mailbox {
 public:
  mailbox(const std::shared_ptr<boost::asio::io_context>& io, const std::shared_ptr<void>& life)
      : io_(io), life_(life) {}

  template <class Action>
  void post(Action action) const {
    if (!home_.is_here()) return;
    if (const auto io = io_.lock()) {
      boost::asio::post(*io, [life = life_, run = std::move(action)] {
        if (!life.expired()) run();
      });
    }
  }

 private:
  home_process home_;
  std::weak_ptr<boost::asio::io_context> io_;
  std::weak_ptr<void> life_;
};

}  // namespace drover::detail
