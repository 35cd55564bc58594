#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/os/limits.hpp>
#include <drover/os/signals.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/report/wording.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/run/trial_queue.hpp>
#include <drover/sweep/detail/store/history.hpp>

namespace drover::detail::trials {

/// Standard error, as lines that scroll and, on a terminal, a frame that stays below them.
class terminal {
 public:
  struct extent {
    std::size_t columns = 80;
    std::size_t rows = 24;
  };

  [[nodiscard]] bool live() const noexcept { return live_; }

  [[nodiscard]] static extent size() noexcept {
    winsize window{};
    if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) return {};
    return {.columns = window.ws_col, .rows = window.ws_row};
  }

  /// Prints whole lines in place of the frame.
  void print(const std::string& lines) {
    write(framed_ ? "\r\x1b[J" + lines : lines);
    framed_ = false;
  }

  /// The cursor rests at the frame's top, so that whatever else is printed overwrites the frame and
  /// is never erased with it. Long lines are cut, not wrapped.
  void frame(const std::vector<std::string>& lines) {
    std::string text = "\r\x1b[?7l";
    for (const std::string& line : lines) text += "\x1b[K" + clipped(line, size().columns) + '\n';
    write(concat(text, "\x1b[J\x1b[?7h\x1b[", lines.size(), 'A'));
    framed_ = true;
  }

 private:
  static bool is_capable() {
    const char* const kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe)
    return ::isatty(STDERR_FILENO) != 0 && kind != nullptr && std::string_view(kind) != "dumb";
  }

  /// A reader that has gone must not end the sweep, so this thread swallows the SIGPIPE.
  static void write(std::string_view text) {
    const blocked_signals broken_pipe(SIGPIPE);
    if (!write_all(STDERR_FILENO, text)) discard_pending(SIGPIPE);
  }

  bool live_ = is_capable();
  bool framed_ = false;
};

/// Shows this copy's progress: a table on a terminal, and plain lines anywhere else.
class progress_display final : public sweep_observer {
 public:
  progress_display(const history& known, const trial_queue& queue, std::filesystem::path dir,
                   bool joins, const value_names& names)
      : known_(&known), queue_(&queue), names_(&names), dir_(std::move(dir)), joins_(joins) {}
  progress_display(const progress_display&) = delete;
  progress_display& operator=(const progress_display&) = delete;
  ~progress_display() override { out_.print(""); }

  /// Prints a line above the table.
  void say(const std::string& line) { out_.print(line + '\n'); }

  void run_began() override {
    for (const std::size_t number : queue_->due()) work_at_start_ += 1 - done_share(number);
    const std::size_t kept = queue_->total() - queue_->due().size();
    out_.print(concat("Sweep in ", one_line(dir_), joins_ ? ", beside other copies" : "",
                      queue_->adaptive() ? "" : ": " + counted(queue_->total(), "trial"),
                      kept > 0 ? concat(", ", kept, " finished before") : "", ".\n"));
  }

  void trial_progressed(const progress_record& news) override {
    if (out_.live()) return;
    const auto [last, first] = last_line_.try_emplace(news.trial, clock::now());
    if (first) {
      const std::string& device = (*known_)[news.trial].attempts.at(news.attempt).where.device;
      out_.print(concat("trial ", news.trial,
                        news.attempt > 1 ? " started again on " : " started on ", device, ": ",
                        config_of(news.trial), '\n'));
    } else if (news.points.empty() && clock::now() - last->second > std::chrono::seconds(10)) {
      last->second = clock::now();
      out_.print(concat("trial ", news.trial, " is at epoch ", news.epochs, " of ", news.planned,
                        ", ", latest_metric(news.trial), '\n'));
    }
  }

  void trial_ended(std::size_t number) override {
    const trial_history& trial = (*known_)[number];
    const trial_status status = known_->status(number);
    if (trial.paused()) return;
    last_line_.erase(number);
    std::string line = concat("trial ", number, ' ', status_text(*known_, number), " after ");
    if (trial.epochs > 0) line += counted(static_cast<std::size_t>(trial.epochs), "epoch") + ", ";
    line += duration_text(trial.seconds());
    if (const auto score = known_->score(number)) {
      line += concat(", best ", one_line(known_->goal().metric), ' ', short_number(*score));
    }
    line += ": " + config_of(number);
    if (status == trial_status::failed) line += "\n  " + one_line(first_line(trial.end->error));
    out_.print(line + '\n');
  }

  void run_ended(const std::string& summary) override {
    out_.print(concat(summary, "The report is ", one_line(dir_ / "report.html"), '\n'));
  }

  [[nodiscard]] std::optional<seconds> period() const override {
    return out_.live() ? std::optional(seconds(0.2)) : std::nullopt;
  }

  void tick(const launched_trials& launched) override {
    const terminal::extent window = terminal::size();
    std::vector<row> rows{{"trial", "config", "device", "epoch", "latest", "memory", "data wait"}};
    std::size_t running = 0;
    double work_left = 0;
    for (const std::size_t number : queue_->due()) work_left += 1 - done_share(number);
    for (const auto& [number, run] : launched) {
      work_left += 1 - done_share(number);
      if (!run) continue;
      ++running;
      if (rows.size() + 4 < window.rows) rows.push_back(row_of(number, *run));
    }
    std::vector<std::string> lines = aligned(rows, window.columns);
    lines.insert(lines.begin(), "");
    const double elapsed = seconds(clock::now() - start_).count();
    std::string total = concat(queue_->done(), '/', queue_->total(), " done, ", running,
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
    return clipped(one_line(config_text((*known_)[number].definition->config, *names_)), 300);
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
    std::string memory = human_bytes(private_memory::from(status).now);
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
  const trial_queue* queue_;
  const value_names* names_;
  std::filesystem::path dir_;
  bool joins_;
  terminal out_;
  clock::time_point start_ = clock::now();
  double work_at_start_ = 0;  // in trials
  std::map<std::size_t, clock::time_point> last_line_;
};

}  // namespace drover::detail::trials
