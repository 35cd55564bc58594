#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/pool/channel.hpp>
#include <drover/pool/future.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/sweep/detail/admission.hpp>
#include <drover/sweep/detail/agenda.hpp>
#include <drover/sweep/detail/display.hpp>
#include <drover/sweep/detail/folder_lock.hpp>
#include <drover/sweep/detail/journal.hpp>
#include <drover/sweep/detail/outputs.hpp>
#include <drover/sweep/detail/stage.hpp>
#include <drover/sweep/detail/tensorboard.hpp>
#include <drover/sweep/detail/trial_task.hpp>

namespace drover::detail::trials {

inline std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// One run of one shard: it starts trials, records what they say, judges them and shows them.
class conductor {
 public:
  /// Throws `error` if the folder is in use or holds another sweep, and then records nothing.
  conductor(const sweep_options& options, identity sweep, config_supply supply, stage pool)
      : options_(options),
        pool_(std::move(pool)),
        known_(checked_objective(options)),
        part_(choose_shard(options.shard)),
        dir_(std::filesystem::absolute(options.dir)),
        lock_(options.dir, part_),
        journal_(options.dir, part_.index, known_),
        run_(admitted(std::move(sweep))),
        agenda_(options.dir, std::move(supply), part_, known_),
        display_(known_, agenda_, options.quiet) {
    warn_of_other_threads();
    make_folder(dir_ / "logs");
  }
  conductor(const conductor&) = delete;
  conductor& operator=(const conductor&) = delete;

  /// If `run` threw, ends the trials before the folder is unlocked.
  ~conductor() {
    news_.close();
    for (const auto& [number, each] : flights_) each.outcome.cancel();
    // A trial that runs in this process cannot be killed, and may be waiting for a verdict.
    for (const auto& [number, each] : flights_) each.verdicts.close();
    for (const auto& [number, each] : flights_) each.outcome.wait();
  }

  /// Returns when this shard's trials have ended or the pool has stopped.
  account run() && {
    journal_.append(run_);
    display_.begin(options_.dir, part_);
    for (launch(); !flights_.empty(); launch()) {
      journal_.flush();
      listen();
      tend();
    }
    journal_.sync();
    lock_.claim_reports();
    journal_.read_news();
    std::string summary = summarise(known_, options_.dir);
    write_outputs(known_, dir_, summary);
    display_.say(concat(summary, "The report is ", one_line(options_.dir / "report.html"), '\n'));
    return {.known = std::move(known_), .summary = std::move(summary)};
  }

 private:
  using clock = std::chrono::steady_clock;

  /// A trial that the pool has.
  struct flight {
    future<trial_exit> outcome;
    channel<verdict> verdicts;
    std::size_t earlier_attempts = 0;
    bool ending = false;
  };

  run_record admitted(identity sweep) {
    run_record now{.sweep = std::move(sweep),
                   .goal = known_.goal(),
                   .shard = part_.index,
                   .shards = part_.count,
                   .threads = pool_.threads,
                   .time = wall_time()};
    require_same_sweep(options_.dir, known_, now);
    return now;
  }

  void warn_of_other_threads() const {
    for (const run_record& earlier : known_.runs()) {
      if (earlier.threads == pool_.threads || (agenda_.due().empty() && !agenda_.adaptive())) {
        continue;
      }
      return notice("this sweep has run with ", earlier.threads, " thread(s) a worker and now has ",
                    pool_.threads,
                    ", so results may differ in their last bits. To keep them exact, ",
                    "set pool_options::threads_per_worker to ", earlier.threads);
    }
  }

  void launch() {
    // A list keeps a trial in hand for each worker. A search chooses as late as it can.
    const std::size_t room = pool_.workers * (agenda_.adaptive() ? 1 : 2);
    while (flights_.size() < room && !pool_.stopping()) {
      const std::optional<std::size_t> number = agenda_.next();
      if (!number) return;
      const trial_record definition = *known_[*number].definition;
      journal_.append(definition);
      journal_.flush();  // before the trial can leave a file under its number
      const std::uint64_t seed = trial_seed(options_.seed, definition);
      const trial_order order{
          .number = *number,
          .earlier_attempts = known_[*number].last_attempt(),
          .seed = seed,
          .config = definition.config.dump(),
          .owner = to_hex(digest().add(encode(run_.sweep).dump()).value() ^ seed, 8),
          .folder = trial_folder(dir_, *number),
          .goal = known_.goal(),
          .halving = options_.asha,
          .patience = options_.patience};
      const trial_channels line{.news = news_, .verdicts = channel<verdict>(capacity)};
      flights_.emplace(*number, flight{.outcome = pool_.submit(order, line),
                                       .verdicts = line.verdicts,
                                       .earlier_attempts = order.earlier_attempts});
    }
  }

  /// Waits a moment for news, takes in all that there is, and records the trials that have ended.
  void listen() {
    // A task ends just after its last news. A crash sends none, and is noticed a little later.
    std::optional<bulletin> news;
    const auto ending = std::ranges::find_if(flights_, [](auto& f) { return f.second.ending; });
    if (ending == flights_.end()) {
      news = receive(seconds(0.05));
    } else {
      static_cast<void>(ending->second.outcome.wait_for(seconds(0.002)));
    }
    std::vector<std::size_t> ended;  // all their news is in the channel by now
    for (const auto& [number, each] : flights_) {
      if (each.outcome.ready()) ended.push_back(number);
    }
    if (!news) news = receive(seconds::zero());
    for (; news; news = receive(seconds::zero())) take(*news);
    for (const std::size_t number : ended) land(number, flights_.extract(number).mapped());
  }

  [[nodiscard]] std::optional<bulletin> receive(seconds limit) const {
    try {
      return news_.receive(limit);
    } catch (const channel_timeout&) {
      return std::nullopt;
    }
  }

  void take(const bulletin& message) {
    const progress_record& news = message.news;
    const auto found = flights_.find(news.trial);
    if (found == flights_.end()) return;
    flight& sender = found->second;
    sender.ending = message.last;
    if (!known_[news.trial].attempts.contains(news.attempt)) record_attempts(news.trial, sender);
    if (news.planned > 0 || !news.points.empty() || message.last) journal_.append(news);
    if (!news.points.empty()) stale_curves_.insert(news.trial);
    display_.heard(news);
    if (!news.rung) return;
    if (part_.count > 1) {
      journal_.sync();
      journal_.read_news();
    }
    const bool go_on =
        survives(*options_.asha, known_.goal(), known_.rung(news.epochs), news.trial);
    sender.verdicts.send({.attempt = news.attempt, .go_on = go_on});
  }

  /// Records what has changed in the pool's account of a trial. Returns its last attempt's number.
  std::size_t record_attempts(std::size_t number, const flight& trial) {
    std::size_t count = trial.earlier_attempts;
    for (const attempt& each : trial.outcome.attempts()) {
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
      journal_.append(entry);
    }
    return count;
  }

  void land(std::size_t number, flight& trial) {
    const std::size_t last = record_attempts(number, trial);
    end_record end{.trial = number, .attempt = std::max(last, trial.earlier_attempts + 1)};
    try {
      const trial_exit ending = trial.outcome.get();
      end.outcome = ending.outcome;
      end.value = json::parse(ending.value);
      end.value_in_file = ending.value_in_file;
    } catch (const task_error& e) {
      const bool stopped = e.kind() == failure::interrupted || e.kind() == failure::cancelled;
      if (stopped && last == trial.earlier_attempts) return agenda_.put_back(number);
      end.outcome = stopped ? "interrupted" : "failed";
      if (!stopped) end.error = as_utf8(e.what());
      if (!stopped) append_to_log(log_file(dir_, number), end.error);
    }
    // The events go first: nothing writes them again for a trial that is recorded as finished.
    if (stale_curves_.erase(number) > 0) write_events(dir_, number, known_[number].points);
    journal_.append(end);
    if (end.outcome == "interrupted") {
      agenda_.put_back(number);  // only its worker may have been told to stop
    } else {
      if (agenda_.adaptive() && part_.count > 1) journal_.read_news();
      agenda_.ended(number);
    }
    display_.ended(number);
  }

  /// The chores that go by the clock.
  void tend() {
    if (display_.wants_frame()) {
      std::map<std::size_t, std::optional<attempt>> launched;
      for (const auto& [number, each] : flights_) {
        const std::vector<attempt> runs = each.outcome.attempts();
        const bool running = !runs.empty() && !runs.back().ended;
        launched[number] = running ? std::optional(runs.back()) : std::nullopt;
      }
      display_.draw(launched);
    }
    if (clock::now() - last_sync_ < std::chrono::seconds(2)) return;
    journal_.sync();
    for (const std::size_t number : std::exchange(stale_curves_, {})) {
      write_events(dir_, number, known_[number].points);
    }
    last_sync_ = clock::now();
  }

  static constexpr std::size_t capacity = 65536;

  sweep_options options_;
  stage pool_;
  history known_;
  checked_shard part_;
  std::filesystem::path dir_;
  folder_lock lock_;
  journal journal_;
  run_record run_;
  agenda agenda_;
  display display_;
  std::string host_ = host_name();
  channel<bulletin> news_{capacity};
  std::map<std::size_t, flight> flights_;
  std::set<std::size_t> stale_curves_;
  clock::time_point last_sync_ = clock::now();
};

}  // namespace drover::detail::trials
