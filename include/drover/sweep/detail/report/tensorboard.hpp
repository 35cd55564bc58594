#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/report/event_files.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/store/fields.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/step_curves.hpp>

namespace drover::detail::trials {

/// Keeps the event files of each trial, a few seconds behind at most. Failures throw `file_error`.
class tensorboard_writer final : public sweep_observer {
 public:
  /// `known` and `names` must outlive it.
  tensorboard_writer(const history& known, const std::filesystem::path& dir,
                     const value_names& names)
      : known_(&known), names_(&names), dir_(std::filesystem::absolute(dir)) {}

  void trial_progressed(const progress_record& news) override {
    if (!news.points.empty()) stale_.insert(news.trial);
  }

  void trial_ending(const end_record& end) override {
    steps_.erase(end.trial);  // so that the last file has just what the trial kept
    write_steps(end.trial);
    steps_.erase(end.trial);
    if (stale_.erase(end.trial) > 0) write_epochs(end.trial);
    if (end.outcome == outcome::paused) {
      epochs_[end.trial].continue_in(end.attempt + 1);
    } else {
      epochs_.erase(end.trial);
    }
  }

  [[nodiscard]] std::optional<seconds> period() const override { return seconds(2); }

  void tick(const launched_trials& launched) override {
    for (const auto& [number, running] : launched) {
      if (running) write_steps(number);
    }
    for (const std::size_t number : std::exchange(stale_, {})) write_epochs(number);
  }

 private:
  [[nodiscard]] std::filesystem::path folder_of(std::size_t number) const {
    return dir_ / "tensorboard" / std::to_string(number);
  }

  void write_epochs(std::size_t number) {
    const trial_history& trial = (*known_)[number];
    epochs_[number].write(folder_of(number), trial.furthest, trial.points, [&] {
      const double time = trial.points.empty() ? wall_time() : trial.points.front().time;
      const flat_fields fields =
          flatten(trial.definition->config, *names_, "", list_items::also_apart);
      return version_event(time) +
             hyperparameters_event(fields, concat("trial ", known_->first_of(number)), time);
    });
  }

  void write_steps(std::size_t number) {
    const std::vector<step_curve> curves = read_step_curves(trial_folder(dir_, number));
    if (curves.empty()) return;
    steps_[number].write(folder_of(number) / "steps", (*known_)[number].last_attempt(), curves);
    if (!epochs_.contains(number)) stale_.insert(number);  // that file has the hyperparameters
  }

  const history* known_;
  const value_names* names_;
  std::filesystem::path dir_;
  std::set<std::size_t> stale_;
  std::map<std::size_t, epoch_events> epochs_;
  std::map<std::size_t, step_events> steps_;
};

}  // namespace drover::detail::trials
