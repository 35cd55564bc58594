#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <drover/io/detail/atomic_file.hpp>
#include <drover/os/on_release.hpp>
#include <drover/os/signals.hpp>
#include <drover/sweep/detail/report/page.hpp>
#include <drover/sweep/detail/report/table.hpp>
#include <drover/sweep/detail/store/folder_lock.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/journal.hpp>

namespace drover::detail::trials {

inline constexpr seconds shortest_renewal{2};

/// The two files that sum up all copies.
struct report_files {
  report_files(const history& known, const std::filesystem::path& dir, const sweep_names& names,
               std::optional<seconds> renewal) {
    const results_table table(known, names);
    csv = results_csv(table);
    html = report_html(known, table, dir, names.config, renewal);
  }

  /// The caller has the folder's turn. Throws `file_error`.
  void write(const std::filesystem::path& dir) const {
    write_atomically(dir / "results.csv", csv);
    write_atomically(dir / "report.html", html);
  }

  std::string csv;
  std::string html;
};

/// A thread that renews the report files while it lives. It follows the journals as any reader
/// would, so it shares nothing with the sweep's loop and cannot hold that up.
class live_reports {
 public:
  /// `waiting` are the configs that the journals may not have yet.
  live_reports(std::filesystem::path way_in, sweep_names names, std::vector<trial_record> waiting)
      : dir_(without_pass(way_in)),
        way_in_(std::move(way_in)),
        names_(std::move(names)),
        waiting_(std::move(waiting)),
        lock_(dir_ / "lock") {
    const blocked_signals for_other_threads;
    thread_ = std::thread([this] { serve(); });
  }
  live_reports(const live_reports&) = delete;
  live_reports& operator=(const live_reports&) = delete;
  ~live_reports() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    told_to_stop_.notify_one();
    thread_.join();
  }

 private:
  using clock = std::chrono::steady_clock;

  /// It rests this many times as long as it has worked, however large the sweep is.
  static constexpr double rest_per_work = 30;

  void serve() {
    for (auto seen = page_time(); rest(); seen = page_time()) {
      if (page_time() != seen) continue;  // another copy is doing the work
      const clock::time_point start = clock::now();
      try {
        renew();
      } catch (const std::exception&) {
        reader_.reset();  // the run's own last write reports a problem that lasts
      }
      period_ = std::max(shortest_renewal, rest_per_work * seconds(clock::now() - start));
    }
  }

  /// False if it is time to stop.
  bool rest() {
    std::unique_lock lock(mutex_);
    return !told_to_stop_.wait_for(lock, period_, [this] { return stopping_; });
  }

  [[nodiscard]] std::filesystem::file_time_type page_time() const {
    std::error_code missing;
    return std::filesystem::last_write_time(dir_ / "report.html", missing);
  }

  void renew() {
    if (!reader_) {
      known_ = {};
      reader_.emplace(dir_, known_);
      for (const trial_record& each : waiting_) known_.apply(each);
    }
    reader_->read_news();
    const report_files files(known_, dir_, names_, period_);
    if (!lock_.try_lock(folder_lock::reports)) return;
    const auto release = on_release([&] { lock_.unlock(folder_lock::reports, 1); });
    files.write(way_in_);
  }

  std::filesystem::path dir_;
  std::filesystem::path way_in_;
  sweep_names names_;
  std::vector<trial_record> waiting_;
  lock_file lock_;  // its own, so that it also takes turns with this copy's loop
  history known_;
  std::optional<journal_reader> reader_;
  seconds period_ = shortest_renewal;

  std::mutex mutex_;
  std::condition_variable told_to_stop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace drover::detail::trials
