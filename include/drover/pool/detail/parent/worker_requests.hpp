#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include <boost/asio/io_context.hpp>

#include <drover/arena/arena.hpp>
#include <drover/os/mapping.hpp>
#include <drover/pool/detail/parent/mailbox.hpp>
#include <drover/pool/detail/parent/peer.hpp>
#include <drover/pool/detail/parent/worker_loans.hpp>
#include <drover/pool/detail/task/channel_queue.hpp>
#include <drover/pool/detail/task/execute.hpp>

namespace drover::detail {

/// Answers one worker's requests for memory and for channels. A request that must wait stays here
/// and blocks nothing, so destroying this is all it takes to forget a dead worker.
class worker_requests {
 public:
  worker_requests(const std::shared_ptr<boost::asio::io_context>& io, worker_peer& worker,
                  worker_loans& loans, arena memory)
      : mail_(io, life_),
        alarm_(*io),
        worker_(&worker),
        loans_(&loans),
        memory_(std::move(memory)) {}

  void accept(protocol::request request) {
    if (request.wanted == protocol::operation::allocate) {
      grant(request.id, request.subject);
    } else {
      const resource& lent = loans_->at(request.subject);
      parcel_reader::expect(lent.kind == resource_kind::channel);
      pending next{.id = request.id,
                   .wanted = request.wanted,
                   .port = std::static_pointer_cast<channel_port>(lent.object),
                   .message = loans_->redeem(std::move(request.contents)),
                   .deadline = clock::time_point::max()};
      if (request.timeout_seconds && *request.timeout_seconds < 1e9) {
        next.deadline = clock::now() + std::chrono::ceil<clock::duration>(
                                           seconds(std::max(*request.timeout_seconds, 0.0)));
      }
      pending_.push_back(std::move(next));
    }
    retry();
  }

  /// While set, a request that would have to wait is answered with `stopped`.
  void set_stopping(bool stopping) {
    stopping_ = stopping;
    if (stopping) retry();
  }

  /// The worker is dead: give it nothing more.
  void close() {
    closed_ = true;
    pending_.clear();
  }

 private:
  using clock = std::chrono::steady_clock;

  struct pending {
    std::uint64_t id = 0;
    protocol::operation wanted = protocol::operation::close;
    std::shared_ptr<channel_port> port;
    parcel message;
    clock::time_point deadline;
  };

  void answer(std::uint64_t id, protocol::answer status, const parcel& contents) {
    try {
      loans_->lend(contents, [&](protocol::package lent) {
        worker_->queue(
            protocol::reply{.request = id, .status = status, .contents = std::move(lent)});
      });
    } catch (const std::bad_alloc&) {
      worker_->queue(protocol::reply{.request = id,
                                     .status = protocol::answer::refused,
                                     .contents = {no_room_for_message().message, {}}});
    }
  }

  void grant(std::uint64_t id, std::uint64_t size) {
    parcel_reader::expect(size > 0 && size % page_size() == 0);
    try {
      const resource granted{.kind = resource_kind::writable_block,
                             .object = arena_access::grant(memory_, size)->lend_for_writing()};
      answer(id, protocol::answer::done, {.bytes = "", .resources = {granted}});
    } catch (const out_of_memory& e) {
      answer(id, protocol::answer::no_memory, pack(e.available(), std::string(e.remedy())));
    } catch (const error& e) {
      answer(id, protocol::answer::refused, {.bytes = e.what(), .resources = {}});
    }
  }

  void retry() {
    pending_.remove_if([this](pending& request) { return settle(request); });
    worker_->flush();
    const auto first = std::ranges::min_element(pending_, {}, &pending::deadline);
    if (first == pending_.end() || first->deadline == clock::time_point::max()) return;
    alarm_.expires_at(first->deadline);
    alarm_.async_wait(
        [this, life = std::weak_ptr(life_)](const boost::system::error_code& cancelled) {
          if (!cancelled && !life.expired()) retry();
        });
  }

  /// Returns whether the request has been answered.
  bool settle(pending& request) {
    using enum protocol::operation;
    if (closed_ && request.wanted == receive) return true;
    channel_queue* const queue = request.port->queue();
    if (queue == nullptr) {
      answer(request.id, protocol::answer::refused,
             {.bytes = "a channel works only with pools of the process that made it",
              .resources = {}});
      return true;
    }
    const auto attempt = [&] {
      if (request.wanted == send) return queue->send(request.message, seconds::zero());
      if (request.wanted == receive) return queue->receive(request.message, seconds::zero());
      queue->close();
      return protocol::answer::done;
    };
    protocol::answer status = attempt();
    if (status == protocol::answer::timed_out && clock::now() < request.deadline) {
      if (stopping_) {
        status = protocol::answer::stopped;
      } else {
        queue->on_next_change(this, [this, mail = mail_] { mail.post([this] { retry(); }); });
        status = attempt();  // it may have changed before we asked to be told
        if (status == protocol::answer::timed_out) return false;
      }
    }
    if (request.wanted != receive) request.message = {};
    answer(request.id, status, request.message);
    return true;
  }

  std::shared_ptr<void> life_ = std::make_shared<char>();
  mailbox mail_;
  timer alarm_;
  worker_peer* worker_;
  worker_loans* loans_;
  arena memory_;
  std::list<pending> pending_;
  bool stopping_ = false;
  bool closed_ = false;
};

}  // namespace drover::detail
