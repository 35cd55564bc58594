#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <drover/os/limits.hpp>
#include <drover/pool/attempt.hpp>
#include <drover/sweep/detail/agenda.hpp>
#include <drover/sweep/detail/history.hpp>
#include <drover/sweep/detail/sharding.hpp>
#include <drover/sweep/detail/terminal.hpp>
#include <drover/sweep/detail/wording.hpp>

namespace drover::detail::trials {

/// Shows one shard's progress: a table on a terminal, and plain lines anywhere else.
class display {
 public:
  display(const history& known, const agenda& plan, bool quiet)
      : known_(&known), agenda_(&plan), quiet_(quiet) {}
  display(const display&) = delete;
  display& operator=(const display&) = delete;
  ~display() { say(""); }

  void begin(const std::filesystem::path& dir, const checked_shard& part) {
    for (const std::size_t number : agenda_->due()) work_at_start_ += 1 - done_share(number);
    const std::size_t kept = agenda_->total() - agenda_->due().size();
    say(concat("Sweep in ", one_line(dir),
               part.count > 1 ? concat(", shard ", part.index, " of ", part.count) : "",
               agenda_->adaptive() ? "" : ": " + counted(agenda_->total(), "trial"),
               kept > 0 ? concat(", ", kept, " finished before") : "", ".\n"));
  }

  void say(const std::string& lines) {
    if (!quiet_) out_.print(lines);
  }

  void heard(const progress_record& news) {
    if (quiet_ || out_.live()) return;
    const auto [last, first] = last_line_.try_emplace(news.trial, clock::now());
    if (first) {
      const std::string& device = (*known_)[news.trial].attempts.at(news.attempt).where.device;
      say(concat("trial ", news.trial, news.attempt > 1 ? " started again on " : " started on ",
                 device, ": ", config_of(news.trial), '\n'));
    } else if (news.points.empty() && clock::now() - last->second > std::chrono::seconds(10)) {
      last->second = clock::now();
      say(concat("trial ", news.trial, " is at epoch ", news.epochs, " of ", news.planned, ", ",
                 latest_metric(news.trial), '\n'));
    }
  }

  void ended(std::size_t number) {
    last_line_.erase(number);
    if (quiet_) return;
    const trial_history& trial = (*known_)[number];
    const trial_status status = known_->status(number);
    std::string line = concat("trial ", number, ' ', to_string(status), " after ");
    if (trial.epochs > 0) line += counted(static_cast<std::size_t>(trial.epochs), "epoch") + ", ";
    line += duration_text(trial.seconds());
    if (const auto score = known_->score(number)) {
      line += concat(", best ", one_line(known_->goal().metric), ' ', short_number(*score));
    }
    line += ": " + config_of(number);
    if (status == trial_status::failed) line += "\n  " + one_line(first_line(trial.end->error));
    say(line + '\n');
  }

  [[nodiscard]] bool wants_frame() const {
    return !quiet_ && out_.live() && clock::now() - last_frame_ > std::chrono::milliseconds(200);
  }

  /// `launched` are the trials that the pool has, each with its attempt if that is running.
  void draw(const std::map<std::size_t, std::optional<attempt>>& launched) {
    last_frame_ = clock::now();
    const terminal::extent window = terminal::size();
    std::vector<row> rows{{"trial", "config", "device", "epoch", "latest", "memory", "data wait"}};
    std::size_t running = 0;
    double work_left = 0;
    for (const std::size_t number : agenda_->due()) work_left += 1 - done_share(number);
    for (const auto& [number, run] : launched) {
      work_left += 1 - done_share(number);
      if (!run) continue;
      ++running;
      if (rows.size() + 4 < window.rows) rows.push_back(row_of(number, *run));
    }
    std::vector<std::string> lines = aligned(rows, window.columns);
    lines.insert(lines.begin(), "");
    const double elapsed = seconds(clock::now() - start_).count();
    const std::size_t left = agenda_->due().size() + launched.size();
    std::string total = concat(agenda_->total() - left, '/', agenda_->total(), " done, ", running,
                               " running, ", duration_text(elapsed), " elapsed");
    if (const double work_done = work_at_start_ - work_left; work_done > 1e-6) {
      total += ", ETA " + duration_text(elapsed * work_left / work_done);
    }
    lines.push_back(total);
    out_.frame(lines);
  }

 private:
  using clock = std::chrono::steady_clock;
  using row = std::array<std::string, 7>;
  static constexpr std::size_t config_column = 1;

  [[nodiscard]] std::string config_of(std::size_t number) const {
    return clipped(one_line(config_text((*known_)[number].definition->config)), 300);
  }

  [[nodiscard]] double done_share(std::size_t number) const {
    const trial_history& trial = (*known_)[number];
    return trial.planned > 0 ? std::min(1.0 * trial.epochs / trial.planned, 1.0) : 0;
  }

  [[nodiscard]] std::string latest_metric(std::size_t number) const {
    const std::vector<point>& points = (*known_)[number].points;
    const point* last = known_->goal().latest(points);
    if (last == nullptr && !points.empty()) last = &points.back();
    if (last == nullptr) return "-";
    return clipped(one_line(last->metric), 20) + ' ' + short_number(last->value);
  }

  [[nodiscard]] row row_of(std::size_t number, const attempt& run) const {
    const trial_history& trial = (*known_)[number];
    const std::string status = read_text(concat("/proc/", run.pid, "/status"));
    const auto own_kib = table_value(status, "RssAnon");
    std::string memory =
        human_bytes(own_kib.value_or(table_value(status, "VmRSS").value_or(0)) << 10U);
    if (run.peak_gpu_memory > 0) memory = human_bytes(run.peak_gpu_memory) + " GPU";
    const attempt_history now =
        trial.attempts.empty() ? attempt_history{} : trial.attempts.rbegin()->second;
    return {std::to_string(number),
            config_of(number),
            run.device,
            trial.planned > 0 ? concat(trial.epochs, '/', trial.planned) : "-",
            latest_metric(number),
            memory,
            now.heard_for > 0 ? percent_text(now.waited, now.heard_for) : "-"};
  }

  /// The config gives way if the window is narrow.
  static std::vector<std::string> aligned(const std::vector<row>& rows, std::size_t columns) {
    std::array<std::size_t, std::tuple_size_v<row>> widths{};
    std::size_t others = 0;
    for (std::size_t c = 0; c != widths.size(); ++c) {
      for (const row& each : rows) widths.at(c) = std::max(widths.at(c), characters(each.at(c)));
      if (c != config_column) others += widths.at(c) + 2;
    }
    widths[config_column] = std::min(widths[config_column], std::max(columns, others + 6) - others);
    std::vector<std::string> lines;
    for (const row& each : rows) {
      std::string& line = lines.emplace_back();
      for (std::size_t c = 0; c != widths.size(); ++c) {
        const std::string cell = clipped(each.at(c), widths.at(c));
        line += cell;
        if (c + 1 != widths.size()) line.append(widths.at(c) - characters(cell) + 2, ' ');
      }
    }
    return lines;
  }

  const history* known_;
  const agenda* agenda_;
  bool quiet_;
  terminal out_;
  clock::time_point start_ = clock::now();
  clock::time_point last_frame_{};
  double work_at_start_ = 0;  // in trials
  std::map<std::size_t, clock::time_point> last_line_;
};

}  // namespace drover::detail::trials
