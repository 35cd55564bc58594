#pragma once

#include <unistd.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/pool/attempt.hpp>
#include <drover/sweep/detail/run/admission.hpp>
#include <drover/sweep/detail/store/folder_lock.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/journal_reader.hpp>
#include <drover/sweep/detail/store/journal_writer.hpp>
#include <drover/sweep/detail/store/sharding.hpp>

namespace drover::detail::trials {

inline std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// One shard's hold on a sweep's folder. It keeps the history and the journal in step.
class trial_recorder {
 public:
  /// Throws `error` if the folder is in use or holds another sweep. Records nothing yet.
  trial_recorder(const sweep_options& options, identity sweep, std::size_t threads)
      : known_(checked_objective(options)),
        part_(choose_shard(options.shard)),
        lock_(options.dir, part_),
        reader_(with_journal_folder(options.dir), known_),
        writer_(journal_file(options.dir, part_.index),
                reader_.hand_over(journal_file(options.dir, part_.index))),
        run_{.sweep = std::move(sweep),
             .goal = known_.goal(),
             .shard = part_.index,
             .shards = part_.count,
             .threads = threads,
             .time = wall_time()} {
    require_same_sweep(options.dir, known_, run_);
  }
  trial_recorder(const trial_recorder&) = delete;
  trial_recorder& operator=(const trial_recorder&) = delete;
  ~trial_recorder() = default;

  [[nodiscard]] history& known() noexcept { return known_; }
  [[nodiscard]] const checked_shard& part() const noexcept { return part_; }
  [[nodiscard]] const run_record& this_run() const noexcept { return run_; }

  /// Applies a record now. It reaches the file with the next `flush`.
  void add(const record& entry) {
    writer_.append(entry);
    known_.apply(entry);
  }

  /// Records what is new in the pool's account of a trial, which follows `earlier` attempts.
  /// Returns the last attempt's number.
  std::size_t add_attempts(std::size_t number, std::size_t earlier,
                           const std::vector<attempt>& attempts) {
    std::size_t count = earlier;
    for (const attempt& each : attempts) {
      const auto recorded = known_[number].attempts.find(++count);
      if (recorded != known_[number].attempts.end() &&
          (recorded->second.where.ended || !each.ended)) {
        continue;
      }
      const attempt_record entry{
          .trial = number,
          .attempt = count,
          .host = host_,
          .pid = each.pid,
          .device = each.device,
          .started = wall_time(each.started),
          .ended = each.ended ? std::optional(wall_time(*each.ended)) : std::nullopt,
          .failure = each.failed ? std::string(to_string(*each.failed)) : "",
          .gpu_memory = each.peak_gpu_memory,
          .held_back = each.held_back.count()};
      add(entry);
    }
    return count;
  }

  /// After this, a kill loses nothing.
  void flush() { writer_.flush(); }
  /// After this, a power cut loses nothing.
  void sync() { writer_.sync(); }

  void read_other_shards() {
    if (part_.count > 1) reader_.read_news();
  }

  /// Waits for this shard's turn to write the reports, and reads all that they must show.
  void close() {
    writer_.sync();
    lock_.claim_reports();
    reader_.read_news();
  }

 private:
  static std::filesystem::path with_journal_folder(const std::filesystem::path& dir) {
    make_folder(journal_folder(dir));
    return dir;
  }

  history known_;
  checked_shard part_;
  folder_lock lock_;
  journal_reader reader_;
  journal_writer writer_;
  run_record run_;
  std::string host_ = host_name();
};

}  // namespace drover::detail::trials
