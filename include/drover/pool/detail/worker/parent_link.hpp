#pragma once

#include <unistd.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include <drover/arena/detail/block_window.hpp>
#include <drover/arena/detail/heap.hpp>
#include <drover/arena/detail/reserve.hpp>
#include <drover/pool/detail/task/channel_queue.hpp>
#include <drover/pool/detail/wire/frames.hpp>
#include <drover/pool/detail/wire/protocol.hpp>
#include <drover/pool/detail/wire/status_page.hpp>

namespace drover::detail {

/// A worker's end of its socket, and the local stand-ins for what the parent has lent it. It must
/// live until the process ends. Thread-safe: whichever thread needs a message reads for all.
class parent_link final : public block_source {
 public:
  /// A message that the worker's main loop acts on, with its resources already borrowed.
  struct order {
    protocol::to_worker message;
    parcel contents;
  };

  parent_link(unique_fd socket, const status_page& page)
      : socket_(std::move(socket)), page_(&page) {}

  /// Waits for `configure` or `run`. Empty when the parent dismisses the worker.
  std::optional<order> next_order() {
    std::unique_lock lock(incoming_mutex_);
    if (!read_until(lock, [&] { return !orders_.empty(); })) return std::nullopt;
    order next = std::move(orders_.front());
    orders_.pop_front();
    return next;
  }

  /// Replaces a parcel's resources with their loans, which the parcel must outlive the sending of.
  protocol::package wrap(parcel& contents) {
    protocol::package wrapped{.bytes = std::move(contents.bytes), .handles = {}};
    for (resource& shared : contents.resources) {
      if (!loan_of(shared.object.get())) shared.object = copy_of(shared);
      if (shared.kind == resource_kind::writable_block) {
        static_cast<block*>(shared.object.get())->share_beyond_count();
      }
      wrapped.handles.push_back(
          {.loan = loan_of(shared.object.get()).value_or(0), .kind = shared.kind});
    }
    return wrapped;
  }

  /// Reports the end of a run, and with it every loan that dropping `leftovers` ends.
  void finish(protocol::finished report, std::vector<parcel> leftovers) {
    {
      const std::scoped_lock lock(outgoing_mutex_);
      held_back_.emplace();
    }
    leftovers.clear();
    const std::scoped_lock lock(outgoing_mutex_);
    report.returned = std::exchange(held_back_, std::nullopt).value_or(std::vector<loan_id>{});
    send_locked(std::move(report));
  }

  std::shared_ptr<block> grant(std::size_t size, std::shared_ptr<void> charge) override {
    const auto [status, contents] = ask({.wanted = protocol::operation::allocate, .subject = size});
    if (status == protocol::answer::no_memory) {
      const auto [available, remedy] = unpack<std::pair<std::size_t, std::string>>(contents);
      throw out_of_memory(size, available, remedy);
    }
    auto granted = std::static_pointer_cast<block>(contents.resources.at(0).object);
    const std::scoped_lock lock(outgoing_mutex_);
    loans_.at(granted.get())->charge = std::move(charge);
    return granted;
  }

 private:
  /// Tells the parent when this process has let go.
  struct loan {
    loan(parent_link& lender, loan_id number) : link(&lender), id(number) {}
    loan(const loan&) = delete;
    loan& operator=(const loan&) = delete;
    ~loan() { link->give_back(*this); }

    parent_link* link;
    loan_id id;
    const void* object = nullptr;
    std::weak_ptr<void> address;  // keeps it from being reused, since a loan can outlive its object
    std::shared_ptr<void> charge;
  };

  class remote_channel final : public channel_port {
   public:
    explicit remote_channel(std::shared_ptr<loan> lent) : loan_(std::move(lent)) {}

    protocol::answer send(parcel& message, std::optional<seconds> timeout) override {
      return ask(protocol::operation::send, timeout, loan_->link->wrap(message)).first;
    }
    protocol::answer receive(parcel& message, std::optional<seconds> timeout) override {
      auto [status, contents] = ask(protocol::operation::receive, timeout, {});
      message = std::move(contents);
      return status;
    }
    void close() override {
      if (::getpid() == loan_->link->owner_) ask(protocol::operation::close, std::nullopt, {});
    }

   private:
    std::pair<protocol::answer, parcel> ask(protocol::operation wanted,
                                            std::optional<seconds> timeout,
                                            protocol::package contents) {
      return loan_->link->ask(
          {.wanted = wanted,
           .subject = loan_->id,
           .timeout_seconds = timeout ? std::optional(timeout->count()) : std::nullopt,
           .contents = std::move(contents)});
    }

    std::shared_ptr<loan> loan_;
  };

  std::pair<protocol::answer, parcel> ask(protocol::request request) {
    if (::getpid() != owner_) fail("a process forked by a task cannot use the arena or a channel");
    std::uint64_t id = 0;
    {
      const std::scoped_lock lock(outgoing_mutex_);
      request.id = id = ++last_request_;
      send_locked(std::move(request));
    }
    std::unique_lock lock(incoming_mutex_);
    if (!read_until(lock, [&] { return replies_.contains(id); })) fail("the pool has shut down");
    auto reply = std::move(replies_.extract(id).mapped());
    if (reply.first == protocol::answer::refused) fail(reply.second.bytes);
    return reply;
  }

  void send_locked(const protocol::from_worker& message) {
    writer_.push(message);
    writer_.flush(socket_.get(), blocking::yes);
  }

  void give_back(const loan& ended) noexcept {
    if (::getpid() != owner_) return;
    try {
      const std::scoped_lock lock(outgoing_mutex_);
      loans_.erase(ended.object);
      if (held_back_) return held_back_->push_back(ended.id);
      send_locked(protocol::give_back{ended.id});
    } catch (...) {  // NOLINT(bugprone-empty-catch): the parent takes it back when we exit
    }
  }

  std::optional<loan_id> loan_of(const void* object) {
    const std::scoped_lock lock(outgoing_mutex_);
    const auto found = loans_.find(object);
    return found == loans_.end() ? std::nullopt : std::optional(found->second->id);
  }

  /// The parent has never seen a file that a task mapped, or a tensor made before `init`.
  std::shared_ptr<block> copy_of(const resource& foreign) {
    if (foreign.kind != resource_kind::frozen_block) {
      fail(
          "a task can pass on only channels that the parent gave it, and only writable tensors "
          "made after drover::init");
    }
    const auto& original = *static_cast<const block*>(foreign.object.get());
    auto copy = grant(round_up(original.size(), page_size()), nullptr);
    reserve(*copy);
    std::memcpy(copy->open_window()->pages().data(), original.data(), original.size());
    return copy;
  }

  parcel borrow(protocol::package& lent, bool exclusive) {
    parcel contents{.bytes = std::move(lent.bytes), .resources = {}};
    for (const protocol::handle& handle : lent.handles) {
      const auto token = std::make_shared<loan>(*this, handle.loan);
      std::shared_ptr<void> object;
      if (handle.kind == resource_kind::channel) {
        object = std::shared_ptr<channel_port>(std::make_shared<remote_channel>(token));
      } else {
        auto storage = std::make_shared<block>(segments_.at(handle.segment), handle.offset,
                                               handle.size, token);
        if (!exclusive) storage->share_beyond_count();
        object = std::move(storage);
      }
      token->object = object.get();
      token->address = object;
      contents.resources.push_back({.kind = handle.kind, .object = std::move(object)});
      const std::scoped_lock lock(outgoing_mutex_);
      loans_[token->object] = token.get();
    }
    return contents;
  }

  /// Returns false if the socket closes first.
  template <class Done>
  bool read_until(std::unique_lock<std::mutex>& lock, Done done) {
    while (!done()) {
      if (closed_) return false;
      if (reading_) {
        arrived_.wait(lock);
        continue;
      }
      reading_ = true;
      lock.unlock();
      or_die([&] {
        const stream_state state = reader_.fill(socket_.get(), blocking::yes);
        lock.lock();
        closed_ = state == stream_state::closed;
        while (auto message = reader_.pop()) accept(std::move(*message));
      });
      reading_ = false;
      arrived_.notify_all();
    }
    return true;
  }

  /// After a lost message or descriptor the two sides no longer agree on what this worker holds.
  template <class Action>
  void or_die(Action action) noexcept {
    try {
      return action();
    } catch (const std::bad_alloc&) {
      (*page_)->no_room_for_message = true;
    } catch (const std::exception& e) {
      notice(e.what());
    }
    ::_exit(EXIT_FAILURE);
  }

  void accept(protocol::to_worker message) {
    if (const auto* opened = std::get_if<protocol::open_segment>(&message)) {
      segments_[opened->segment] =
          opened->location ? std::make_shared<segment>(*opened->location, opened->size)
                           : std::make_shared<segment>(reader_.take_descriptor(), opened->size);
    } else if (const auto* closed = std::get_if<protocol::close_segment>(&message)) {
      segments_.erase(closed->segment);
    } else if (auto* reply = std::get_if<protocol::reply>(&message)) {
      const bool granted = reply->contents.bytes.empty();  // a message is never empty
      replies_[reply->request] = {reply->status, borrow(reply->contents, granted)};
    } else {
      auto* const run = std::get_if<protocol::run>(&message);
      parcel arguments = run != nullptr ? borrow(run->arguments, false) : parcel{};
      orders_.push_back({.message = std::move(message), .contents = std::move(arguments)});
    }
  }

  unique_fd socket_;
  const status_page* page_;
  pid_t owner_ = ::getpid();

  std::mutex incoming_mutex_;  // taken before `outgoing_mutex_`
  std::condition_variable arrived_;
  frame_reader<protocol::to_worker> reader_;  // belongs to the thread that set `reading_`
  bool reading_ = false;
  bool closed_ = false;
  std::deque<order> orders_;
  std::map<std::uint64_t, std::pair<protocol::answer, parcel>> replies_;
  std::map<std::uint64_t, std::shared_ptr<segment>> segments_;

  std::mutex outgoing_mutex_;
  frame_writer<protocol::from_worker> writer_;
  std::uint64_t last_request_ = 0;
  std::map<const void*, loan*> loans_;
  std::optional<std::vector<loan_id>> held_back_;
};

}  // namespace drover::detail
