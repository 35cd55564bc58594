#pragma once

#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/model_shelf.hpp>
#include <drover/sweep/detail/store/sealed_file.hpp>
#include <drover/sweep/detail/trial/fork_settings.hpp>
#include <drover/sweep/detail/trial/report_log.hpp>
#include <drover/sweep/detail/trial/standing.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>

namespace drover::detail::trials {

/// A trial's own part of a checkpoint. It leads to every report so far and to the models that made
/// the best, so a checkpoint needs nothing from the journal and the two need not be in step.
struct bookmark {
  using format = extensible;
  std::string owner{};  ///< a hash of the config and the data
  int epochs = 0;
  int planned = 0;
  int loop = 0;
  bool mid_epoch = false;
  bool left_early = false;
  bool pruned = false;
  std::vector<point> points{};     ///< the latest reports
  std::uint64_t logged_bytes = 0;  ///< of the earlier ones, in `reports_file`
  std::uint64_t logged_hash = 0;
  std::string metric{};         ///< by which the next two were chosen
  std::string settled_model{};  ///< the checksum of the best model before the last report
  std::string last_model{};     ///< that of the last report's model
  std::uint64_t common = 0;     ///< as in `checkpoint_contents`
  bool first = false;           ///< whether the trial had no checkpoint of its own before

  /// Trials can go on as one group from checkpoints that agree in this. It is never zero, which
  /// stands for the start.
  [[nodiscard]] std::uint64_t mark() const {
    return digest().add(concat(epochs, ' ', loop, ' ', mid_epoch, left_early, common)).value() | 1U;
  }
};

/// The files in a trial's folder: two checkpoints, its reports and its best models. Whenever the
/// trial is killed, each checkpoint still finds the rest as it was then. Failures throw
/// `file_error`.
class trial_archive {
 public:
  struct opening {
    std::optional<trial_place> place{};  ///< empty if the trial starts afresh
    std::vector<point> points{};
    std::string warning{};
    bool from_snapshot = false;
  };

  /// `order` must outlive it. It touches no file before `open`.
  explicit trial_archive(const trial_order& order)
      : order_(&order), shelf_(order.folder), log_(order.folder / reports_file) {}

  [[nodiscard]] const standing& scores() const noexcept { return scores_; }
  /// Differs between any two checkpoints that hold different work; zero if there is none.
  [[nodiscard]] std::uint64_t saved_work() const noexcept { return saved_work_; }

  /// That of the checkpoint that `open` restored.
  [[nodiscard]] std::uint64_t mark() const noexcept { return mark_; }

  /// The marks of the latest checkpoint and the one before.
  struct saved_marks {
    std::uint64_t latest = 0;
    std::optional<std::uint64_t> previous{};  ///< empty if the trial cannot go back
  };

  /// Where a checkpoint is yet to come, the mark is that of the trial's start. It reads only
  /// headers, and leaves any damage for `open` to find.
  [[nodiscard]] saved_marks peek() const {
    const unique_fd afresh(
        ::open(order_->folder.c_str(), O_RDONLY | O_CLOEXEC));  // or NFS may not look
    const auto origin =
        order_->snapshot.empty() ? std::nullopt : peek_at(order_->snapshot / latest_file);
    const std::uint64_t start = origin ? origin->mark() : 0;
    const std::optional<bookmark> latest = peek_at(order_->folder / latest_file);
    if (!latest) return {.latest = start};
    if (latest->first) return {.latest = latest->mark(), .previous = start};
    const std::optional<bookmark> previous = peek_at(order_->folder / previous_file);
    return {.latest = latest->mark(),
            .previous = previous ? std::optional(previous->mark()) : std::nullopt};
  }

  /// Drops the latest checkpoint, so that `open` finds the one before.
  void go_back() const {
    const std::filesystem::path latest = order_->folder / latest_file;
    if (std::rename((order_->folder / previous_file).c_str(), latest.c_str()) == 0) return;
    if (errno != ENOENT || ::unlink(latest.c_str()) != 0) fail_file("restore", latest, errno);
  }

  /// Restores the variables from the newest checkpoint that is sound, or else a fork's from its
  /// parent's.
  opening open(const kept_variables& kept) {
    make_folder(order_->folder);
    for (const auto& entry : std::filesystem::directory_iterator(order_->folder)) {
      // A kill can leave the stage of a save behind.
      if (entry.path().filename().native().starts_with(".drover-")) std::filesystem::remove(entry);
    }
    if (order_->may_fork || !order_->snapshot.empty()) initial_ = json_text(kept.initial());
    std::set<std::string> found = shelf_.open();
    opened_ = true;
    opening result;
    std::filesystem::path damaged;
    for (const char* name : {latest_file, previous_file}) {
      const std::filesystem::path path = order_->folder / name;
      if (!std::filesystem::exists(path)) continue;
      const auto faulty =
          about_file("resume from", path, [&] { return resume(path, kept, result); });
      if (faulty.empty()) break;
      if (damaged.empty()) damaged = faulty;
      std::rename(path.c_str(), (path.native() + ".damaged").c_str());
    }
    has_checkpoint_ = result.place.has_value();
    if (!result.place && !order_->snapshot.empty()) start_from_snapshot(kept, result);
    if (result.place) {
      of_previous_ = std::move(found);
    } else {
      ::unlink((order_->folder / previous_file).c_str());
      record_best_model(kept);  // of a report that came before the variables
    }
    shelf_.show(scores_.best_model());
    if (!damaged.empty()) {
      result.warning =
          concat(damaged.native(), " is damaged, so the trial goes back to ",
                 result.place ? concat("its checkpoint after ", result.place->epochs, " epoch(s)")
                              : "its start");
    }
    return result;
  }

  /// `kept` is null if the variables are gone, or have yet to be named.
  void add_report(const point& fresh, const kept_variables* kept) {
    if (fresh.metric == order_->goal.metric) {
      standing next = scores_;
      const bool leads = next.add(order_->goal, fresh.epoch, fresh.value);
      if (kept != nullptr && kept->keep_their_best) {
        next.set_best_model(scores_.best_model());  // until the next checkpoint
      } else if (leads && kept != nullptr) {
        record_model(next, *kept);
      } else if (kept == nullptr && !scores_.last) {
        next.last->model = final_model_;
      }
      if (opened_) shelf_.show(next.best_model());
      scores_ = std::move(next);
    }
    log_.add(fresh);
  }

  /// Shows the model of the best report so far, which the variables must give.
  void record_best_model(const kept_variables& kept) {
    if (scores_.last) record_model(scores_, kept);
  }

  /// For a trial that has not reported the sweep's metric: shows the weights that it has now.
  void record_final_model(int epochs, const kept_variables& kept) {
    if (scores_.last || shelf_.shows_own_file()) return;
    const checkpoint_contents model = kept.gather(save_kind::best_model);
    final_model_ = shelf_.add(model.tensors, order_->config, epochs, std::nullopt, model.notes);
    tidy();
  }

  void save(const trial_place& at, checkpoint_contents contents) {
    if (order_->may_fork) contents.tensors.emplace_back(initial_tensor, text_tensor(initial_));
    log_.shorten();
    const bookmark mark{.owner = order_->owner,
                        .epochs = at.epochs,
                        .planned = at.planned,
                        .loop = at.loop,
                        .mid_epoch = at.mid_epoch,
                        .left_early = at.left_early,
                        .pruned = at.pruned,
                        .points = log_.recent(),
                        .logged_bytes = log_.bytes(),
                        .logged_hash = log_.hash(),
                        .metric = order_->goal.metric,
                        .settled_model = scores_.settled ? scores_.settled->model : "",
                        .last_model = scores_.last ? scores_.last->model : "",
                        .common = contents.common,
                        .first = !has_checkpoint_};
    const std::uint64_t tensors = digest_of(contents.tensors);
    set_aside(order_->folder / latest_file, order_->folder / previous_file);
    write_safetensors(order_->folder / latest_file, contents.tensors,
                      sealed(tensors, {{"drover.trial", json_text(encode(mark))}}));
    has_checkpoint_ = true;
    of_previous_ = models_of(std::exchange(saved_scores_, scores_));
    saved_work_ = tensors + static_cast<std::uint64_t>(at.epochs);
    tidy();
  }

  /// Deletes the models that neither the trial nor a checkpoint can come back to.
  void tidy() {
    std::set<std::string> wanted = of_previous_;
    wanted.merge(models_of(saved_scores_));
    wanted.merge(models_of(scores_));
    shelf_.keep_only(wanted);
  }

  /// The function has returned, so only the latest checkpoint is still of use.
  void close() {
    if (!opened_) return;
    ::unlink((order_->folder / previous_file).c_str());
    shelf_.keep_only({saved_scores_.best_model()});
  }

 private:
  static bookmark bookmark_in(const tensor_file& file) {
    return decode<bookmark>(parse_json(note_of(file.metadata(), "drover.trial")));
  }

  static std::optional<bookmark> peek_at(const std::filesystem::path& path) try {
    const std::optional<tensor_file> file = open_header(path);
    return file ? std::optional(bookmark_in(*file)) : std::nullopt;
  } catch (const json::exception&) {
    return std::nullopt;
  }

  static std::set<std::string> models_of(const standing& scores) {
    return {scores.settled ? scores.settled->model : "", scores.best_model()};
  }

  void record_model(standing& scores, const kept_variables& kept) {
    const standing::entry& best = *scores.best();
    if (!std::isfinite(best.value)) return;
    const checkpoint_contents model = kept.gather(save_kind::best_model);
    scores.set_best_model(
        shelf_.add(model.tensors, order_->config, best.epoch, best.value, model.notes));
  }

  void start_from_snapshot(const kept_variables& kept, opening& result) {
    lend_snapshot(order_->snapshot, order_->folder);
    static_cast<void>(shelf_.open());
    result.from_snapshot = true;
    const std::filesystem::path path = order_->snapshot / latest_file;
    about_file("fork from", path, [&] {
      try {
        if (resume(path, kept, result).empty()) return;
      } catch (const file_error&) {
        throw;
      } catch (const error& e) {
        fail(e.what(), ". A fork goes on from its parent's state, so keep what decides that, such ",
             "as the model's shape, out of the population's search space");
      }
      fail("the snapshot is missing or damaged. Put it back, or use another folder");
    });
  }

  /// Returns the file that is at fault, if any is. Throws `error` for a checkpoint that is sound
  /// but not this trial's.
  std::filesystem::path resume(const std::filesystem::path& path, const kept_variables& kept,
                               opening& result) try {
    const std::optional<tensor_file> file = open_sealed(path);
    if (!file) return path;
    const std::string version = note_of(file->metadata(), version_note);
    if (version != "1" && version != checkpoint_version) {
      fail("it has checkpoint version ", excerpt(version), ", and this drover reads up to ",
           checkpoint_version,
           ". Use a newer drover, or delete its folder to start the trial again");
    }
    const bookmark mark = bookmark_in(*file);
    if (mark.owner != order_->owner && !result.from_snapshot) {
      fail("it belongs to another config or dataset. Delete its folder to start the trial again");
    }
    report_log log(order_->folder / reports_file);
    auto points = log.go_back(mark.logged_bytes, mark.logged_hash, mark.points);
    if (!points) return order_->folder / reports_file;
    const standing scores = standing_of(*points, mark, version == "1");
    const std::string best = scores.best_model();
    if (!best.empty() && !shelf_.holds(best)) {
      if (const std::filesystem::path file_of_best = shelf_.damaged_file(best);
          !file_of_best.empty()) {
        throw file_error("resume with", file_of_best,
                         "it is damaged. Put it back, or delete it to go on without that model, or "
                         "delete its folder to start the trial again");
      }
      result.warning = concat((order_->folder / best_file).native(),
                              " is missing, so the trial has no model until it does better");
    }

    restore_request request{.loop = mark.loop};
    if (result.from_snapshot && order_->probed_loop == 0) {
      request.amend = [&](json& values) {
        take_own_settings(values, parse_json(text_in(*file, initial_tensor)), parse_json(initial_));
      };
    }
    kept.restore(*file, request);
    log_ = std::move(log);
    mark_ = mark.mark();
    scores_ = saved_scores_ = scores;
    saved_work_ = digest_of(*file) + static_cast<std::uint64_t>(mark.epochs);
    result.points = std::move(*points);
    result.place = {.epochs = mark.epochs,
                    .planned = mark.planned,
                    .loop = mark.loop,
                    .mid_epoch = mark.mid_epoch,
                    .left_early = mark.left_early,
                    .pruned = mark.pruned};
    return {};
  } catch (const json::exception& e) {
    fail("it does not hold what this trial keeps (", e.what(),
         "). Delete its folder to start the trial again");
  }

  [[nodiscard]] standing standing_of(const std::vector<point>& points, const bookmark& mark,
                                     bool version_1) const {
    standing scores;
    for (const point& each : points) {
      if (each.metric == order_->goal.metric) scores.add(order_->goal, each.epoch, each.value);
    }
    const auto name = [&](std::optional<standing::entry>& entry, const std::string& model) {
      if (entry && mark.metric == order_->goal.metric) entry->model = model;
      if (entry && version_1) {
        const std::string id = model_shelf::id_in_version_1(std::to_string(entry->epoch));
        if (shelf_.holds(id)) entry->model = id;
      }
    };
    name(scores.settled, mark.settled_model);
    name(scores.last, mark.last_model);
    return scores;
  }

  const trial_order* order_;
  model_shelf shelf_;
  report_log log_;
  standing scores_;
  standing saved_scores_;              // in the latest checkpoint
  std::set<std::string> of_previous_;  // the models that the one before may need
  std::string final_model_;
  std::string initial_;  // the variables as the function made them, as JSON
  std::uint64_t saved_work_ = 0;
  std::uint64_t mark_ = 0;
  bool opened_ = false;
  bool has_checkpoint_ = false;  // of its own
};

}  // namespace drover::detail::trials
