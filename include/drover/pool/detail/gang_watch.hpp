#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/pool/detail/gang_board.hpp>
#include <drover/pool/detail/task.hpp>
#include <drover/pool/gang.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

/// The parent's side of a gang. It tells the ranks of each other's ends, stops them all at the
/// first failure, and lets go of the board after the last. Thread-safe once it is following.
class gang_watch : public std::enable_shared_from_this<gang_watch> {
 public:
  gang_watch(const pool_options& pool, std::size_t ranks)
      : board_(gang_board::create(pool.arena, ranks)), grace_(pool.stop_grace), running_(ranks) {}

  /// The argument for one rank's task.
  [[nodiscard]] gang member(std::size_t rank) const { return {board_.value(), rank}; }

  /// Each task keeps the watch alive until it has an outcome, which every task gets.
  void follow(std::vector<std::shared_ptr<task>> ranks) {
    ranks_ = std::move(ranks);
    for (std::size_t r = 0; r != ranks_.size(); ++r) {
      ranks_[r]->when_complete([self = shared_from_this(), r] { self->ended(r); });
    }
  }

  [[nodiscard]] const std::vector<std::shared_ptr<task>>& ranks() const noexcept { return ranks_; }

  void cancel(seconds grace) const {
    for (const auto& rank : ranks_) rank->cancel(grace);
  }

  /// Returns whether every rank has ended.
  [[nodiscard]] bool wait_for(seconds limit) const {
    std::unique_lock lock(mutex_);
    return over_.wait_for(lock, std::clamp(limit, seconds::zero(), seconds(1e9)),
                          [this] { return running_ == 0; });
  }

  /// Waits for every rank, and returns the first that failed.
  std::optional<std::size_t> wait() const {  // NOLINT(modernize-use-nodiscard)
    std::unique_lock lock(mutex_);
    over_.wait(lock, [this] { return running_ == 0; });
    return first_failed_;
  }

 private:
  void ended(std::size_t rank) {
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

  std::vector<std::shared_ptr<task>> ranks_;
  mutable std::mutex mutex_;
  mutable std::condition_variable over_;
  std::optional<gang_board> board_;
  seconds grace_;
  std::size_t running_;
  std::optional<std::size_t> first_failed_;
};

}  // namespace drover::detail
