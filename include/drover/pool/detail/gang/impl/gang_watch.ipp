#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <drover/pool/detail/gang/gang_board.hpp>
#include <drover/pool/detail/gang/gang_watch.hpp>
#include <drover/pool/detail/task/task.hpp>
#include <drover/pool/gang.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

gang_watch::gang_watch(const pool_options& pool, std::size_t ranks)
    : board_(gang_board::create(pool.arena, ranks)), grace_(pool.stop_grace), running_(ranks) {}

gang gang_watch::member(std::size_t rank) const { return {board_.value(), rank}; }

void gang_watch::follow(std::vector<std::shared_ptr<task>> ranks) {
  ranks_ = std::move(ranks);
  for (std::size_t r = 0; r != ranks_.size(); ++r) {
    ranks_[r]->when_complete([self = shared_from_this(), r] { self->ended(r); });
  }
}

void gang_watch::cancel(seconds grace) const {
  for (const auto& rank : ranks_) rank->cancel(grace);
}

bool gang_watch::wait_for(seconds limit) const {
  for (const auto& rank : ranks_) rank->require_outcome_can_come();
  std::unique_lock lock(mutex_);
  return over_.wait_for(lock, std::clamp(limit, seconds::zero(), seconds(1e9)),
                        [this] { return running_ == 0; });
}

std::optional<std::size_t> gang_watch::wait() const {  // NOLINT(modernize-use-nodiscard)
  for (const auto& rank : ranks_) rank->require_outcome_can_come();
  std::unique_lock lock(mutex_);
  over_.wait(lock, [this] { return running_ == 0; });
  return first_failed_;
}

void gang_watch::ended(std::size_t rank) {
  const std::optional<failure_record> failed = ranks_[rank]->failure_so_far();
  std::unique_lock lock(mutex_);
  const bool is_first = failed && !first_failed_;
  if (is_first) {
    first_failed_ = rank;
    board_->report_failure(concat("rank ", rank, ' ', failed->summary,
                                  failed->message.empty() ? "" : ": ", failed->message));
  }
  if (!failed) board_->report_return(rank);
  if (--running_ == 0) board_.reset();
  lock.unlock();
  over_.notify_all();
  // A rank may be waiting somewhere other than the board: on a channel, or inside NCCL.
  if (is_first) cancel(grace_);
}

}  // namespace drover::detail
