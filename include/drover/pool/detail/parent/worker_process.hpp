#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/pool/detail/parent/output_tap.hpp>
#include <drover/pool/detail/parent/server_process.hpp>
#include <drover/pool/detail/parent/worker_loans.hpp>
#include <drover/pool/detail/parent/worker_requests.hpp>
#include <drover/pool/detail/wire/status_page.hpp>

namespace drover::detail {

/// The parent's connections to one worker: its socket, output, status page and loans. It must not
/// be destroyed while the process could still write to shared memory.
class worker_process {
 public:
  struct callbacks {
    /// The result has been redeemed, and the loans that came back with it taken back.
    std::function<void(protocol::finished, parcel)> finished;
    /// The socket can no longer be relied on.
    std::function<void(link_end)> broken;
    std::function<void(segment&)> sent_segment;
  };

  /// Asks `server` for a process with these additions to its environment.
  worker_process(const std::shared_ptr<boost::asio::io_context>& io, server_process& server,
                 protocol::spawn order, const arena& memory, program_streams& own, callbacks notify)
      : worker_process(io, std::make_shared<ends>(), server, std::move(order), memory, own,
                       std::move(notify)) {}

  [[nodiscard]] worker_peer& link() noexcept { return link_; }
  [[nodiscard]] output_tap& output() noexcept { return output_; }
  [[nodiscard]] const status_page& page() const noexcept { return page_; }

  /// Queues a run, whose ticket is returned. Throws `std::bad_alloc`, and queues none, if there is
  /// no room for a copy of its arguments.
  std::uint64_t queue_run(const call& work, protocol::run order) {
    order.ticket = last_ticket_ + 1;
    order.function = *work.id;
    loans_.lend(work.arguments, [&](protocol::package lent) {
      const std::vector<protocol::handle> handles = lent.handles;
      order.arguments = std::move(lent);
      loans_.close_segments(true);
      link_.queue(std::move(order));
      if (handles.empty()) return;
      run_loans_.erase(run_loans_.begin(), run_loans_.upper_bound(page_->started_ticket));
      run_loans_[last_ticket_ + 1] = handles;
    });
    return ++last_ticket_;
  }

  /// Makes sure that the worker begins no run that it has not yet begun, and returns the ticket
  /// of the last that it has. Pairs with the worker's compare-and-swap.
  std::uint64_t revoke_unstarted() {
    const std::uint64_t started = page_->started_ticket.exchange(last_ticket_);
    // It will not touch their arguments, but may be long in reading far enough to say so.
    for (const auto& [ticket, handles] : std::exchange(run_loans_, {})) {
      if (ticket <= started) continue;
      for (const protocol::handle& lent : handles) loans_.take_back(lent.loan);
    }
    return started;
  }

  void ask_to_stop(std::uint64_t ticket) {
    page_->stop_ticket = ticket;
    requests_.set_stopping(true);
  }

  void close_dead_segments() {
    loans_.close_segments(false);
    link_.flush();
  }

  /// Delivers all that a dead worker sent and printed.
  void read_remains() {
    requests_.close();
    link_.drain();
    output_.drain(false);
  }

 private:
  struct ends {
    pipe_ends out = make_pipe();
    pipe_ends err = make_pipe();
    socket_ends socket = make_socket_pair();
    unique_fd status = status_page::create();
  };

  worker_process(const std::shared_ptr<boost::asio::io_context>& io, const std::shared_ptr<ends>& e,
                 server_process& server, protocol::spawn order, const arena& memory,
                 program_streams& own, callbacks notify)
      : on_finished_(std::move(notify.finished)),
        page_(e->status.get()),
        output_(*io, std::move(e->out.read), std::move(e->err.read), own),
        link_(
            *io, std::move(e->socket.near),
            [this](protocol::from_worker message) { receive(std::move(message)); },
            [this, broken = std::move(notify.broken)](link_end why) {
              requests_.close();
              broken(std::move(why));
            }),
        loans_(link_, std::move(notify.sent_segment)),
        requests_(io, link_, loans_, memory) {
    server.link().queue(
        std::move(order),
        {e->out.write.get(), e->err.write.get(), e->socket.far.get(), e->status.get()}, e);
    server.link().flush();
  }

  void receive(protocol::from_worker message) {
    if (auto* request = std::get_if<protocol::request>(&message)) {
      requests_.accept(std::move(*request));
    } else if (const auto* returned = std::get_if<protocol::give_back>(&message)) {
      loans_.take_back(returned->loan);
    } else {
      auto& report = std::get<protocol::finished>(message);
      parcel result = loans_.redeem(std::move(report.result));
      for (const loan_id id : report.returned) loans_.take_back(id);
      requests_.set_stopping(false);
      if (std::exchange(drained_at_, link_.reads()) != link_.reads()) output_.drain(true);
      on_finished_(std::move(report), std::move(result));
    }
  }

  std::function<void(protocol::finished, parcel)> on_finished_;
  status_page page_;
  output_tap output_;
  worker_peer link_;
  worker_loans loans_;
  worker_requests requests_;
  std::uint64_t last_ticket_ = 0;
  std::uint64_t drained_at_ = 0;  // the read of the socket after which the output was last taken in
  std::map<std::uint64_t, std::vector<protocol::handle>>
      run_loans_;  // of runs not known to have begun
};

}  // namespace drover::detail
