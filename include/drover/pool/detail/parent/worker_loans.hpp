#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/pool/detail/parent/peer.hpp>
#include <drover/pool/detail/wire/parcel.hpp>
#include <drover/pool/detail/wire/protocol.hpp>

namespace drover::detail {

using worker_peer = peer<protocol::from_worker, protocol::to_worker>;

/// The parent's record of all that one worker holds. Each loan keeps its resource alive, so
/// destroying this, once the worker is reaped, frees whatever only the worker held.
class worker_loans {
 public:
  /// `watch` is called when the worker is sent a segment, so that `close_segments` can follow its
  /// death.
  worker_loans(worker_peer& worker, std::function<void(segment&)> watch)
      : worker_(&worker), watch_(std::move(watch)) {}

  /// Queues any segments that the worker lacks, and has `send` queue the package. If that throws,
  /// nothing is lent.
  template <class Send>
  void lend(const parcel& contents, Send send) {
    const loan_id before = last_loan_;
    protocol::package lent{.bytes = contents.bytes, .handles = {}};
    for (const resource& shared : contents.resources) {
      protocol::handle handle{.loan = ++last_loan_, .kind = shared.kind};
      if (shared.kind != resource_kind::channel) {
        const auto& storage = *static_cast<const block*>(shared.object.get());
        handle.segment = open(storage.home());
        handle.offset = storage.offset();
        handle.size = storage.size();
      }
      loans_.emplace(handle.loan, loan{.shared = shared, .segment = handle.segment});
      lent.handles.push_back(handle);
    }
    try {
      send(std::move(lent));
    } catch (...) {
      loans_.erase(loans_.upper_bound(before), loans_.end());
      throw;
    }
  }

  /// What a package from the worker refers to. Throws `error` if it is not the worker's to give.
  parcel redeem(protocol::package returned) {
    parcel contents{.bytes = std::move(returned.bytes), .resources = {}};
    for (const protocol::handle& handle : returned.handles) {
      resource& shared = at(handle.loan);
      if (shared.kind == resource_kind::writable_block &&
          handle.kind == resource_kind::frozen_block) {
        // The worker froze a block that it was granted, and so stops counting as a writer.
        const auto storage = static_cast<block*>(shared.object.get())->shared_from_this();
        shared = {.kind = handle.kind, .object = storage};
        storage->freeze();
      }
      parcel_reader::expect(shared.kind == handle.kind);
      contents.resources.push_back(shared);
    }
    return contents;
  }

  [[nodiscard]] resource& at(loan_id id) {
    const auto found = loans_.find(id);
    parcel_reader::expect(found != loans_.end());
    return found->second.shared;
  }

  void take_back(loan_id id) { loans_.erase(id); }

  /// Queues the closing of dead segments. A worker reads nothing while it runs a task, so before
  /// one it must also close the large tensors that it does not hold, which could die meanwhile.
  void close_segments(bool before_task) {
    std::erase_if(segments_, [&](const auto& known) {
      const auto home = known.first.lock();
      const bool keep = home && (!before_task || home->use() == segment::usage::many_tensors ||
                                 std::ranges::any_of(loans_, [&](const auto& held) {
                                   return held.second.segment == known.second;
                                 }));
      if (!keep) worker_->queue(protocol::close_segment{known.second});
      return !keep;
    });
  }

 private:
  struct loan {
    resource shared;
    std::uint64_t segment = 0;
  };

  std::uint64_t open(const std::shared_ptr<segment>& home) {
    const auto [known, added] = segments_.try_emplace(home, last_segment_ + 1);
    if (added) {
      const protocol::open_segment message{
          .segment = ++last_segment_, .size = home->size(), .location = home->location()};
      if (message.location) {
        worker_->queue(message);
      } else {
        worker_->queue(message, {home->fd()}, home);
      }
      watch_(*home);
    }
    return known->second;
  }

  worker_peer* worker_;
  std::function<void(segment&)> watch_;
  std::map<loan_id, loan> loans_;
  std::map<std::weak_ptr<segment>, std::uint64_t, std::owner_less<>> segments_;
  loan_id last_loan_ = 0;
  std::uint64_t last_segment_ = 0;
};

}  // namespace drover::detail
