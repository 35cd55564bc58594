#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <drover/os/this_process.hpp>
#include <drover/sweep/detail/report/live_reports.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/detail/store/folder_lock.hpp>

namespace drover::detail::trials {

/// Adds each failure to its trial's log, and keeps the files that sum up all copies.
class report_writer final : public sweep_observer {
 public:
  /// All but `dir` must outlive it.
  report_writer(const history& known, const std::filesystem::path& dir, const sweep_names& names,
                const folder_lock& lock)
      : known_(&known), names_(&names), lock_(&lock), dir_(std::filesystem::absolute(dir)) {}
  report_writer(const report_writer&) = delete;
  report_writer& operator=(const report_writer&) = delete;
  ~report_writer() override {
    // A forked child has no thread to end.
    if (!home_.is_here()) [[maybe_unused]]
      const live_reports* const left = live_.release();
  }

  void run_began() override {
    std::vector<trial_record> waiting;
    for (const std::size_t first : known_->configs()) {
      const trial_history& trial = (*known_)[first];
      if (trial.attempts.empty()) waiting.push_back(*trial.definition);
    }
    live_ = std::make_unique<live_reports>(lock_->way_in(), *names_, std::move(waiting));
  }

  /// The journal has the same text, so a failure to write loses nothing.
  void trial_ending(const end_record& end) override {
    if (end.outcome == outcome::failed) append_to_log(lock_->way_in(), end.trial, end.error);
  }

  /// The page goes on reloading while other copies run. Throws `file_error`.
  void run_ended(const std::string& /*summary*/) override {
    live_.reset();
    lock_->take_reports();
    const auto renewal = lock_->is_alone() ? std::nullopt : std::optional(shortest_renewal);
    report_files(*known_, dir_, *names_, renewal).write(dir_);
    link_best_model();
  }

 private:
  /// Where there are no links, the results still name the file.
  void link_best_model() const {
    std::error_code ignored;
    if (std::filesystem::read_symlink(dir_ / best_file, ignored).native().starts_with("trials/")) {
      std::filesystem::remove(dir_ / best_file, ignored);
    }
    if (const auto first = leader(*known_)) {
      const std::size_t best = best_repeat(*known_, *first);
      const std::filesystem::path model = best_model_of(*known_, best, dir_);
      if (model.empty()) return;
      std::filesystem::create_symlink(trial_folder("", best) / model.filename(), dir_ / best_file,
                                      ignored);
      if (ignored == std::errc::file_exists) {
        notice(dir_ / best_file, " is not drover's file, so it stays. The best model is ", model);
      }
    }
  }

  const history* known_;
  const sweep_names* names_;
  const folder_lock* lock_;
  std::filesystem::path dir_;
  std::unique_ptr<live_reports> live_;
  home_process home_;
};

}  // namespace drover::detail::trials
