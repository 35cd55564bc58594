#pragma once

#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <drover/os/linkage.hpp>
#include <drover/pool/detail/gang/gang_board.hpp>
#include <drover/pool/detail/task/task.hpp>
#include <drover/pool/gang.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

/// The parent's side of a gang. It tells the ranks of each other's ends, stops them all at the
/// first failure, and lets go of the board after the last. Thread-safe once it is following.
class gang_watch : public std::enable_shared_from_this<gang_watch> {
 public:
  DROVER_RUNTIME gang_watch(const pool_options& pool, std::size_t ranks);

  /// The argument for one rank's task.
  [[nodiscard]] DROVER_RUNTIME gang member(std::size_t rank) const;

  /// Each task keeps the watch alive until it has an outcome, which every task gets.
  DROVER_RUNTIME void follow(std::vector<std::shared_ptr<task>> ranks);

  [[nodiscard]] const std::vector<std::shared_ptr<task>>& ranks() const noexcept { return ranks_; }

  DROVER_RUNTIME void cancel(seconds grace) const;

  /// Returns whether every rank has ended.
  [[nodiscard]] DROVER_RUNTIME bool wait_for(seconds limit) const;

  /// Waits for every rank, and returns the first that failed.
  DROVER_RUNTIME std::optional<std::size_t> wait() const;

 private:
  DROVER_RUNTIME void ended(std::size_t rank);

  std::vector<std::shared_ptr<task>> ranks_;
  mutable std::mutex mutex_;
  mutable std::condition_variable over_;
  std::optional<gang_board> board_;
  seconds grace_;
  std::size_t running_;
  std::optional<std::size_t> first_failed_;
};

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/gang/impl/gang_watch.ipp>
#endif
