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
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <drover/os/on_release.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/run/admission.hpp>
#include <drover/sweep/detail/store/folder_lock.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/journal.hpp>
#include <drover/sweep/detail/store/sharding.hpp>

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

/// One shard's hold on a sweep's folder. It keeps the history and the journal in step.
class trial_recorder {
 public:
  /// Throws `error` if the folder is in use or holds another sweep's results. Records nothing yet.
  /// `run` has what only the caller knows, and `names` must outlive it.
  trial_recorder(const sweep_options& options, run_record run, const sweep_names& names,
                 const config_supply& supply)
      : known_(checked_objective(options, supply)),
        names_(&names),
        repeats_(static_cast<std::size_t>(options.repeats)),
        part_(choose_shard(options.shard)),
        lock_(options.dir, part_),
        run_(std::move(run)) {
    run_.goal = known_.goal();
    run_.shard = part_.index;
    run_.shards = part_.count;
    run_.time = wall_time();
    run_.build = this_build();
    try {
      enter(options.dir, supply);
    } catch (const different_sweep&) {
      if (!holds_no_result(known_) || !lock_.is_alone()) throw;
      const std::filesystem::path aside = move_sweep_aside(options.dir);
      notice(options.dir, " held a different sweep with no result, which is now in ", aside);
      known_ = history(run_.goal);
      enter(options.dir, supply);
    }
    lock_.end_turn();
  }
  trial_recorder(const trial_recorder&) = delete;
  trial_recorder& operator=(const trial_recorder&) = delete;
  ~trial_recorder() = default;

  [[nodiscard]] history& known() noexcept { return known_; }
  [[nodiscard]] const checked_shard& part() const noexcept { return part_; }
  [[nodiscard]] const folder_lock& lock() const noexcept { return lock_; }
  [[nodiscard]] std::size_t repeats() const noexcept { return repeats_; }
  /// Shard `i` of `n` has the configs whose positions leave `i` over.
  [[nodiscard]] bool is_ours(std::size_t number) const noexcept {
    return number / repeats_ % part_.count == part_.index;
  }
  [[nodiscard]] const run_record& this_run() const noexcept { return run_; }
  /// The trials of a list of configs, numbered. They can be taken once.
  [[nodiscard]] std::vector<trial_record> take_listed() noexcept { return std::move(listed_); }

  /// Applies a record now. It reaches the file with the next `flush`.
  void add(record entry) {
    const auto name = [&](trial_record& trial) {
      trial.names = names_in(trial.config, names_->config);
    };
    if (auto* const trial = std::get_if<trial_record>(&entry)) name(*trial);
    if (auto* const all = std::get_if<generation_record>(&entry))
      std::ranges::for_each(all->forks, name);
    if (auto* const end = std::get_if<end_record>(&entry))
      end->names = names_in(end->value, names_->value);
    writer_->append(entry);
    known_.apply(entry);
  }

  /// In place of every plan that is known, whatever other machines' clocks said.
  void plan(std::optional<std::size_t> trials, bool choosing) {
    const double time = std::max(wall_time(), known_.plan().time + 1e-3);
    add(plan_record{.trials = trials, .choosing = choosing, .time = time});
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
  /// After this, a power cut loses nothing.
  void sync() { writer_->sync(); }

  void read_other_shards() {
    if (part_.count > 1) reader_->read_news();
  }

  /// Lets other shards, on any machine, read all that is recorded.
  void publish() {
    flush();
    if (part_.count > 1) sync();
  }

  /// Calls `decide` when all that the shards have decided is known, and while no other decides.
  template <class Decide>
  void in_turn(Decide decide) {
    if (part_.count == 1) return decide();
    lock_.take_turn();
    const auto end_turn = on_release([&] { lock_.end_turn(); });
    read_other_shards();
    decide();
    publish();
  }

  /// For a config that any shard may run: takes it, unless another shard has, and reads what the
  /// last one made of it.
  [[nodiscard]] bool claim(std::size_t first) {
    if (part_.count > 1 && !lock_.claim(first)) return false;
    read_other_shards();
    return true;
  }

  void release_claims() {
    publish();
    lock_.release_claims();
  }

  /// Waits for this shard's turn to write the reports, and reads all that they must show.
  void close() {
    flush();
    sync();
    lock_.take_turn();
    reader_->read_news();
  }

 private:
  void enter(const std::filesystem::path& dir, const config_supply& supply) {
    const std::filesystem::path fixed = std::filesystem::absolute(dir);  // the program may move
    make_folder(journal_folder(fixed));
    const std::filesystem::path own = journal_file(fixed, part_.index);
    writer_.emplace(own, reader_.emplace(fixed, known_).hand_over(own));
    require_same_sweep(dir, known_, run_, repeats_);
    if (const auto found = first_renaming(known_, *names_)) refuse_folder(dir, *found);
    if (supply.adopt) require_same_base(dir, known_, supply);
    if (!supply.ask) listed_ = number_configs(dir, known_, supply.listed, repeats_);
  }

  history known_;
  const sweep_names* names_;
  std::size_t repeats_;
  checked_shard part_;
  folder_lock lock_;
  run_record run_;
  std::optional<journal_reader> reader_;
  std::optional<journal_writer> writer_;
  std::vector<trial_record> listed_;
  std::string host_ = host_name();
};

}  // namespace drover::detail::trials
