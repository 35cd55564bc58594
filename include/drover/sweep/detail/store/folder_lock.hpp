#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/lock_file.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/sharding.hpp>

namespace drover::detail::trials {

/// One shard's hold on a folder.
///
/// Shard `i` of `n` locks byte `n * most_shards + i` of an empty file. So any lock outside the
/// range of `n` belongs to a run that divides the trials differently. Byte 0 is the turn.
class folder_lock {
 public:
  static constexpr std::size_t turn = 0;

  /// Throws `error` if a live run would run some of the same trials. It starts with the turn.
  folder_lock(const std::filesystem::path& dir, const checked_shard& part)
      : file_(std::filesystem::absolute(dir) / "lock") {
    take_turn();
    const std::size_t first = part.count * most_shards;
    if (!file_.try_lock(first + part.index)) {
      fail("another process is running ",
           part.count > 1 ? concat("shard ", part.index, " of ") : "", "the sweep in ", dir,
           ". Wait for it to end, or choose another folder");
    }
    if (!file_.is_free(1, first - 1) || !file_.is_free(first + most_shards, lock_file::no_end)) {
      fail("another process is running the sweep in ", dir, " with a shard count other than ",
           part.count, ". Wait for it to end, or choose another folder");
    }
  }

  /// Waits until no other shard is entering the folder, deciding for all or writing the reports,
  /// and keeps them from those until `end_turn`.
  void take_turn() const { file_.lock(turn); }
  void end_turn() const noexcept { file_.unlock(turn, 1); }

  /// Whether no other shard is running.
  [[nodiscard]] bool is_alone() const { return file_.is_free(1, lock_file::no_end); }

  /// Throws `file_error` if the folder has been deleted or moved, and `error` in a forked child.
  void require_held() const { file_.require_in_place(); }

  /// For a config that any shard may run: takes it, unless another shard has.
  [[nodiscard]] bool claim(std::size_t first) {
    if (!claims_) claims_.emplace(file_.path().parent_path() / "claims");
    return claims_->try_lock(first);
  }
  void release_claims() const noexcept {
    if (claims_) claims_->unlock(0, lock_file::no_end);
  }

 private:
  lock_file file_;
  std::optional<lock_file> claims_;  // a byte for each trial
};

}  // namespace drover::detail::trials
