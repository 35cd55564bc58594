#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/trial.hpp>
#include <drover/train/detail/checkpoint/part_list.hpp>
#include <drover/train/detail/fit/earlier_sweep.hpp>
#include <drover/train/detail/fit/fold_trainer.hpp>
#include <drover/train/detail/fit/model_writer.hpp>
#include <drover/train/detail/fit/try_out.hpp>

namespace drover::detail::fits {

/// Throws `error` if the model trains a parameter of the one that was built before it.
inline void require_new_weights(const torch::nn::Module& model) {
  using weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  thread_local std::set<weak> last;
  std::set<weak> own;
  for (const auto& each : model.named_parameters()) {
    if (each->requires_grad() && last.contains(*own.emplace(each->getIntrusivePtr()).first)) {
      fail("each model that the function builds has the same parameter ", each.key(),
           ", so a fold would ",
           "learn from what it holds out. Build or clone that layer in the function, or freeze it");
    }
  }
  last = std::move(own);
}

inline std::int64_t count_weights(const learner& built) {
  std::int64_t count = 0;
  for (const Tensor& each : built.model->parameters()) count += each.numel();
  return count;
}

inline model_notes notes_for(const any_source& source, const folds::plan& plan) {
  model_notes notes{.target = source.fields.back().sample_shape,
                    .classes = std::ssize(plan.labels),
                    .padded = plan.padded,
                    .walks_forward = plan.walks_forward};
  for (const field& each : source.fields) notes.inputs.push_back(each.sample_shape);
  notes.inputs.pop_back();
  return notes;
}

/// One config's folds, which go through their epochs together. It reports the mean of their best
/// scores so far, so the score is that of the models that it keeps.
///
/// Its driver trains and validates the folds. Any call but the constructor may throw
/// `interruption`.
class fit_trial {
 public:
  /// With `refit_epochs`, it trains one model for that long on all the samples.
  fit_trial(trials::group_state& running, const std::function<learner(const fit_context&)>& make,
            const any_source& source, const folds::plan& plan, int refit_epochs)
      : running_(&running),
        order_(&running[0].order()),
        writer_(*order_, plan, folds_, notes_for(source, plan)),
        parts_(running) {
    const model_notes notes = notes_for(source, plan);
    const auto parts = static_cast<int>(plan.roles.size(0));
    std::optional<data_fit> fitting;
    for (int fold = 0; fold != (refit_epochs > 0 ? 1 : parts); ++fold) {
      generator seeds = generator(order_->seed).fork(fold);
      const std::uint64_t seed = seeds();
      seed_torch(seed);
      const int draw = (order_->repeat * parts) + fold;
      learner model = make(notes.context(draw));
      require_new_weights(*model.model);
      if (!fitting) {
        model.model->to(torch::kCPU);
        fitting.emplace(model, source, plan);
      }
      model.model->to(torch_device());
      member_form form = fitting->form();
      form.config = trials::parse_json(order_->config);
      form.draw = draw;
      form.seed = seed;
      folds_.emplace_back(
          std::make_unique<member>(
              std::move(model), std::move(form),
              fitting->scales(static_cast<std::size_t>(refit_epochs > 0 ? parts : fold)),
              notes.target),
          refit_epochs > 0 ? fold_data{source, {}, {}} : data_of(source, plan, fold), seeds());
    }
    epochs_ = refit_epochs > 0 ? refit_epochs : first().options.epochs;
    if (refit_epochs == 0) choose_metrics();
  }

  fit_trial(const fit_trial&) = delete;
  fit_trial& operator=(const fit_trial&) = delete;
  ~fit_trial() { abandon(); }

  [[nodiscard]] std::size_t number() const noexcept { return order_->number; }
  [[nodiscard]] std::deque<fold_trainer>& all_folds() noexcept { return folds_; }
  [[nodiscard]] bool in_epoch() const noexcept { return running_->in_epoch(); }
  /// The epoch of each fold's model, once it has come to its end.
  [[nodiscard]] const std::optional<std::vector<int>>& best_epochs() const noexcept {
    return best_epochs_;
  }

  /// Restores it, and enters its next epoch if it has one. `company` trials share its worker.
  void begin(std::size_t company) {
    company_ = static_cast<double>(company);
    for (fold_trainer& each : folds_) {
      parts_.add(*each.model().model().model);
      parts_.add(each.step());
      parts_.add(each.progress);
    }
    parts_.add(inherited_);
    attached_ = true;
    if (!running_->attach([&](std::size_t) { return with_own_model(parts_.variables()); }))
      inherit();
    const int inherited_epochs = inherited_.empty() ? 0 : inherited_.back().epoch;
    running_->begin_epochs(std::max(epochs_, inherited_epochs));
    for (; in_epoch() && running_->epoch() < inherited_epochs; running_->next_epoch()) {
      for (const trials::point& each :
           std::ranges::equal_range(inherited_, running_->epoch() + 1, {}, &trials::point::epoch)) {
        report(each.metric, each.value);
      }
    }
    if (!in_epoch()) end(false);
  }

  void interruption_point() { running_->interruption_point(); }

  /// Between two steps.
  void may_save() {
    interruption_point();
    if (save_is_due(2)) time_save([this] { running_->save(trials::save_kind::mid_epoch); });
  }

  /// Takes each fold's outputs for its held-out samples. The folds are judged together, so that a
  /// save within an epoch finds the models that were last reported.
  void end_epoch(std::span<const Tensor> outputs) {
    for (auto own = outputs.begin(); fold_trainer& each : folds_) {
      if (!each.progress.stopped) each.end_epoch(*own, order_->goal, reported_);
      ++own;
    }
    const auto report_mean = [&](const std::string& name, auto value_of) {
      double sum = 0;
      for (const fold_trainer& each : folds_) sum += value_of(each.progress);
      report(name, sum / static_cast<double>(folds_.size()));
    };
    if (counts_weights_) report("weights", static_cast<double>(count_weights(first())));
    report_mean("train_loss", [](const fold_progress& at) { return at.train_loss; });
    for (const std::string& name : reported_) {
      report_mean(name, [&](const fold_progress& at) {
        return at.best.contains(name) ? at.best.at(name) : NAN;
      });
    }
    if (std::ranges::all_of(folds_, [](const auto& each) { return each.progress.stopped; }) ||
        std::ranges::any_of(folds_,
                            [](const auto& each) { return each.progress.best_epoch == 0; })) {
      return end(true);
    }
    if (save_is_due(1)) {
      running_->save(trials::save_kind::between_epochs);
      time_save([this] { running_->next_epoch(); });
    } else {
      running_->next_epoch();
    }
    if (!in_epoch()) end(false);
  }

  /// After an exception.
  void abandon() noexcept {
    if (!std::exchange(attached_, false)) return;
    running_->end_epochs(false);
    running_->detach(false);
  }

 private:
  using clock = std::chrono::steady_clock;

  [[nodiscard]] const learner& first() const noexcept { return folds_.front().model().model(); }

  static fold_data data_of(const any_source& source, const folds::plan& plan, int fold) {
    using enum folds::role;
    return {folds::pick(source, samples_with(plan, fold, trains)),
            folds::pick(source, samples_with(plan, fold, validates)),
            rows_of(plan.targets, plan, fold, validates)};
  }

  void choose_metrics() {
    const judge& scorer = *folds_.front().scorer();
    const std::vector<std::string> names = scorer.names();
    std::vector<std::string> wanted = order_->other_metrics;
    counts_weights_ =
        std::ranges::count(names, "weights") == 0 && std::erase(wanted, "weights") > 0;
    wanted.push_back(order_->goal.metric);
    for (const std::string& each : wanted) {
      if (std::ranges::count(names, each) == 0)
        fail("this model has no metric \"", each, "\" to rank it by. It has ", joined(names, ", "));
    }
    const bool explained = first().loss.targets != target_kind::as_given;
    for (const std::string& name : names) {
      const bool usual =
          name == "val_loss" || (explained && (name == "val_rmse" || name == "val_accuracy"));
      if (usual || std::ranges::count(wanted, name) > 0 || first().metrics.contains(name))
        reported_.push_back(name);
    }
    writer_.require_same_loss();
  }

  void inherit() {
    const std::optional<std::filesystem::path> from = earlier_trial(*order_);
    if (!from) return;
    if (folds_.size() > 1)
      fail("the trial in ", *from, " has one model, so it goes on with one fold");
    inherited_ = take_over(folds_.front(), *from, order_->goal, reported_);
  }

  void report(const std::string& metric, double value) { running_->report(metric, {&value, 1}); }

  void end(bool early) {
    running_->end_epochs(true);
    if (early) running_->save(trials::save_kind::mid_epoch);  // leaving the loop saves nothing
    running_->detach(true);
    attached_ = false;
    best_epochs_.emplace();
    for (const fold_trainer& each : folds_) best_epochs_->push_back(each.progress.best_epoch);
  }

  [[nodiscard]] bool save_is_due(int periods) const {
    const seconds period = first().options.save_every;
    return period <= seconds::zero() ||
           clock::now() - last_save_ >= std::max(periods * period, 20 * company_ * save_took_);
  }

  template <class Save>
  void time_save(Save save) {
    const clock::time_point start = clock::now();
    save();
    last_save_ = clock::now();
    save_took_ = last_save_ - start;
  }

  trials::kept_variables with_own_model(trials::kept_variables kept) {
    kept.keep_their_best = true;
    kept.gather = [this, all = std::move(kept.gather)](trials::save_kind kind) {
      for (fold_trainer& each : folds_) each.settle();
      return kind == trials::save_kind::best_model ? writer_.contents() : all(kind);
    };
    return kept;
  }

  trials::group_state* running_;
  const trials::trial_order* order_;
  std::deque<fold_trainer> folds_;
  model_writer writer_;
  std::vector<trials::point> inherited_;  // the reports of a trial that it has taken over
  trials::part_list parts_;
  int epochs_ = 0;
  std::vector<std::string> reported_;
  std::optional<std::vector<int>> best_epochs_;
  clock::time_point last_save_ = clock::now();
  seconds save_took_{};
  double company_ = 1;
  bool attached_ = false;
  bool counts_weights_ = false;
};

/// Trains a trial's folds in turn, each on its own step.
inline void train_in_turn(fit_trial& running) {
  for (running.begin(1); running.in_epoch();) {
    for (fold_trainer& each : running.all_folds()) each.train([&] { running.may_save(); });
    std::vector<Tensor> outputs;
    for (fold_trainer& each : running.all_folds()) {
      outputs.push_back(
          each.progress.stopped ? Tensor() : each.validate([&] { running.interruption_point(); }));
    }
    running.end_epoch(outputs);
  }
}

}  // namespace drover::detail::fits
