#pragma once

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/this_process.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/step_curves.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>

namespace drover::detail::trials {

/// Keeps one attempt's metrics by step, and their file. The file is written before each checkpoint,
/// so it may be ahead of the checkpoint but never behind; `resume` and `add` drop what is ahead.
class step_log {
 public:
  explicit step_log(std::filesystem::path folder) : folder_(std::move(folder)) {}
  step_log(const step_log&) = delete;
  step_log& operator=(const step_log&) = delete;
  ~step_log() {
    try {
      if (home_.is_here()) write();
    } catch (...) {
      // The attempt is ending for another reason, which is the one to report.
    }
  }

  /// Takes up the curves of the attempt that saved a checkpoint at `place`.
  void resume(const trial_place& place) {
    curves_ = read_step_curves(folder_);
    const int last_epoch = place.epochs + (place.mid_epoch ? 1 : 0);
    const auto undone = [&](const step_sample& each) { return each.epoch > last_epoch; };
    for (step_curve& curve : curves_) {
      if (std::erase_if(curve.samples, undone) > 0) unwritten_ = true;
    }
  }

  /// Returns false if `fresh` displaced the samples of an earlier epoch, which only a resumed trial
  /// that has lost count of its steps does. Throws `error` if the step goes back in this attempt.
  [[nodiscard]] bool add(std::string_view metric, const step_sample& fresh) {
    if (metric.empty()) fail("a metric needs a name");
    if (fresh.step < 0) fail("a step cannot be negative, as ", fresh.step, " is");
    step_curve& curve = curve_of(metric);
    const auto displaced =
        std::ranges::upper_bound(curve.samples, fresh.step, {}, &step_sample::step);
    const bool goes_back = displaced != curve.samples.end();
    if (!begun_.contains(metric)) {
      begun_.emplace(metric);
    } else if (goes_back) {
      fail("\"", metric, "\" was reported at step ", curve.samples.back().step, " and then at ",
           fresh.step, ". Count steps from the start of the trial, not of the epoch");
    }
    const bool in_order = !goes_back || displaced->epoch >= fresh.epoch;
    curve.add(fresh);
    unwritten_ = true;
    if (clock::now() - written_ >= period) write();
    return in_order;
  }

  /// Replaces the file if it lacks anything. It is not synced, so as not to hold up training: a
  /// power cut may cost the curves, and nothing else. Throws `file_error`.
  void write() {
    if (!unwritten_) return;
    make_folder(folder_);
    const std::filesystem::path path = folder_ / steps_file;
    const std::filesystem::path stage = folder_ / ".drover-steps.tmp";
    const unique_fd file(::open(stage.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file || !write_all(file.get(), json_text(encode(curves_))) ||
        std::rename(stage.c_str(), path.c_str()) != 0) {
      fail_file("save", path, errno);
    }
    unwritten_ = false;
    written_ = clock::now();
  }

 private:
  using clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds period{2};

  step_curve& curve_of(std::string_view metric) {
    const auto found = std::ranges::find(curves_, metric, &step_curve::metric);
    if (found != curves_.end()) return *found;
    return curves_.emplace_back(step_curve{.metric = std::string(metric)});
  }

  std::filesystem::path folder_;
  std::vector<step_curve> curves_;
  std::set<std::string, std::less<>> begun_;  // the metrics that this attempt has reported
  bool unwritten_ = false;
  clock::time_point written_ = clock::now();
  home_process home_;
};

}  // namespace drover::detail::trials
