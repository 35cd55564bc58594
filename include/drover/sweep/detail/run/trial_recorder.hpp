#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <ctime>
#include <filesystem>
#include <iomanip>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/os/on_release.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/run/admission.hpp>
#include <drover/sweep/detail/store/digest.hpp>
#include <drover/sweep/detail/store/folder_lock.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/journal.hpp>

namespace drover::detail::trials {

inline std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// The time and size of this program's file.
inline std::string this_build() {
  struct stat file{};
  std::tm made{};
  if (::stat("/proc/self/exe", &file) != 0) return {};
  return concat(std::put_time(::gmtime_r(&file.st_mtime, &made), "%F %T UTC, "), file.st_size,
                " bytes");
}

/// One copy's hold on a sweep's folder. It keeps the history and the journal in step.
class trial_recorder {
 public:
  /// Throws `error` if the folder holds another sweep's results. It writes nothing, and keeps the
  /// turn, until `begin`.  /// `run` has what only the caller knows, and `names` must outlive it.
  trial_recorder(const sweep_options& options, run_record run, const sweep_names& names,
                 const config_supply& supply)
      : known_(checked_objective(options, supply), checked_terms(options, supply)),
        names_(&names),
        repeats_(static_cast<std::size_t>(options.repeats)),
        lock_(options.dir),
        run_(std::move(run)) {
    run_.goal = known_.goal();
    run_.terms = known_.terms();
    run_.time = wall_time();
    run_.build = this_build();
    lock_.look_around();
    try {
      enter(options.dir, supply);
    } catch (const different_sweep&) {
      if (!holds_no_result(known_) || !lock_.is_alone()) throw;
      const std::filesystem::path aside = move_sweep_aside(options.dir);
      notice(options.dir, " held a different sweep with no result, which is now in ", aside);
      known_ = history(run_.goal, run_.terms);
      enter(options.dir, supply);
    }
    require_same_list(options.dir);
    slot_ = lock_.join();
    run_.copy = lock_.id();
    writer_.emplace(
        journal_file(lock_.way_in(), slot_),
        reader_->hand_over(journal_file(std::filesystem::absolute(options.dir), slot_)));
    const bool has_time = !options.time_limit || known_.time_spent() < *options.time_limit;
    if (lock_.is_alone() && has_time) retry_failures();
  }
  trial_recorder(const trial_recorder&) = delete;
  trial_recorder& operator=(const trial_recorder&) = delete;
  ~trial_recorder() = default;

  [[nodiscard]] history& known() noexcept { return known_; }
  /// It differs from that of any other copy that is running.
  [[nodiscard]] std::size_t slot() const noexcept { return slot_; }
  [[nodiscard]] folder_lock& lock() noexcept { return lock_; }
  [[nodiscard]] std::size_t repeats() const noexcept { return repeats_; }
  [[nodiscard]] const run_record& this_run() const noexcept { return run_; }
  /// The trials of a list of configs, numbered. They can be taken once.
  [[nodiscard]] std::vector<trial_record> take_listed() noexcept { return std::move(listed_); }

  /// Records this run and its plan, by which the next copy to enter is judged.
  void begin(bool unchecked, std::optional<std::size_t> trials, bool choosing) {
    run_.unchecked = unchecked;
    add(run_);
    plan(trials, choosing);
    sync();
    lock_.end_turn();
  }

  /// Applies a record now. It reaches the file with the next `flush`.
  void add(record entry) {
    const auto name = [&](trial_record& trial) {
      trial.names = names_in(trial.config, names_->config);
    };
    if (auto* const trial = std::get_if<trial_record>(&entry)) name(*trial);
    if (auto* const all = std::get_if<generation_record>(&entry))
      std::ranges::for_each(all->forks, name);
    if (auto* const news = std::get_if<progress_record>(&entry))
      news->warning = without_pass(std::move(news->warning));
    if (auto* const end = std::get_if<end_record>(&entry))
      end->names = names_in(end->value, names_->value);
    writer_->append(entry);
    known_.apply(entry);
  }

  /// In place of every plan that is known, whatever other machines' clocks said.
  void plan(std::optional<std::size_t> trials, bool choosing,
            std::optional<double> limit_reached = {}) {
    const double time = std::max(wall_time(), known_.plan().time + 1e-3);
    add(plan_record{
        .trials = trials, .choosing = choosing, .time = time, .limit_reached = limit_reached});
  }

  /// Records what is new in the pool's account of a trial, which follows `earlier` attempts.
  void add_attempts(std::size_t number, std::size_t earlier, const std::vector<attempt>& attempts,
                    std::optional<std::size_t> stack) {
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
          .held_back = each.held_back.count(),
          .stack = stack,
          .build = run_.build};
      add(entry);
    }
  }

  /// After this, a kill loses nothing.
  void flush() {
    lock_.require_held();
    writer_->flush();
  }
  /// After this, a power cut loses nothing, and other machines can read all that is recorded.
  void sync() {
    flush();
    writer_->sync();
    for (const std::size_t first : std::exchange(spent_, {})) lock_.release(first);
  }

  /// Reads what the other copies have recorded, and makes sure that those which have gone can add
  /// no more.
  void look() {
    lock_.look_around();
    reader_->read_news();
  }

  /// Lets the other copies know of a decision at once.
  void publish() { lock_.is_alone() ? flush() : sync(); }

  /// Calls `decide` when all that the copies have decided is known, and while no other decides.
  /// Returns false, and does not wait, if one does.
  template <class Decide>
  [[nodiscard]] bool in_turn(Decide decide) {
    if (!lock_.try_turn()) return false;
    const auto end_turn = on_release([&] { lock_.end_turn(); });
    look();
    decide();
    publish();
    return true;
  }

  /// Takes a config, unless another copy has. Only after a `look` is it known what the last one
  /// made of it.
  [[nodiscard]] bool claim(std::size_t first) {
    spent_.erase(first);
    return lock_.claim(first);
  }

  /// It takes effect when the config's records have been synced.
  void release(std::size_t first) { spent_.insert(first); }

  void release_all() {
    publish();
    if (!lock_.is_alone()) lock_.release_all();
  }

  /// Waits for this copy's turn to write the reports, and reads all that they must show.
  void close() {
    sync();
    lock_.release_all();
    lock_.take_turn();
    look();
  }

 private:
  void enter(const std::filesystem::path& dir, const config_supply& supply) {
    const std::filesystem::path fixed = std::filesystem::absolute(dir);  // the program may move
    make_folder(journal_folder(fixed));
    reader_.emplace(fixed, known_);
    require_same_sweep(dir, known_, run_, repeats_);
    if (const auto found = first_renaming(known_, *names_)) refuse_folder(dir, *found);
    if (supply.adopt) require_same_base(dir, known_, supply);
    if (!supply.ask) listed_ = number_configs(dir, known_, supply.listed, repeats_);
  }

  /// Copies number the configs of a list without talking, so they must all have the same.
  void require_same_list(const std::filesystem::path& dir) {
    digest all;
    for (const trial_record& each : listed_) all.add(each.config.dump() + '\n');
    run_.list = all.value();
    for (const run_record& other : known_.runs()) {
      if (!lock_.lives(other.copy) || other.list == run_.list) continue;
      fail(dir, " is in use by a copy of the program that has other configs. Give every copy the ",
           "same, or wait until that one has ended");
    }
  }

  void retry_failures() {
    for (const auto& [number, trial] : known_.trials()) {
      if (known_.status(number) == trial_status::failed)
        add(end_record{.trial = number, .attempt = trial.last_attempt()});
    }
  }

  history known_;
  const sweep_names* names_;
  std::size_t repeats_;
  folder_lock lock_;
  std::size_t slot_ = 0;
  std::set<std::size_t> spent_;  // configs to release
  run_record run_;
  std::optional<journal_reader> reader_;
  std::optional<journal_writer> writer_;
  std::vector<trial_record> listed_;
  std::string host_ = host_name();
};

}  // namespace drover::detail::trials
