#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numbers>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/objective.hpp>
#include <drover/torch/detail/process_state.hpp>
#include <drover/train/detail/fit/member.hpp>
#include <drover/train/detail/fit/metrics.hpp>
#include <drover/train/optimisers.hpp>

namespace drover::detail::fits {

/// What a checkpoint holds of a fold, beside its model and optimiser.
struct fold_progress {
  using format = trials::extensible;
  int epochs = 0;  ///< that have been judged
  bool stopped = false;
  int halvings = 0;
  std::int64_t batches = 0;  ///< of the epoch in hand, with the sum of their losses
  double loss_sum = 0;
  double train_loss = 0;  ///< of the last whole epoch
  std::vector<double> curve{};
  int best_epoch = 0;
  std::int64_t best_window = 0;  ///< since a population may change it
  scores best{};
  tensor_dict best_weights{};
  Tensor best_outputs{};
};

inline std::unique_ptr<torch::optim::Optimizer> optimiser_for(const learner& model) {
  namespace stock = torch::optim;
  const training_options& how = model.options;
  if (!(how.lr >= 0) || !(how.weight_decay >= 0) || how.epochs < 1 || how.patience < 0 ||
      how.batch_size < 0) {
    fail("training_options need 1 or more epochs, and an lr, weight_decay, patience and ",
         "batch_size of 0 or more");
  }
  const std::vector<Tensor> weights = model.model->parameters();
  if (how.optimiser == optimiser_kind::sgd) {
    return std::make_unique<optim::SGD>(
        weights, stock::SGDOptions(how.lr).momentum(0.9).weight_decay(how.weight_decay));
  }
  if (how.optimiser == optimiser_kind::adam) {
    return std::make_unique<optim::Adam>(weights,
                                         stock::AdamOptions(how.lr).weight_decay(how.weight_decay));
  }
  return std::make_unique<optim::AdamW>(weights,
                                        stock::AdamWOptions(how.lr).weight_decay(how.weight_decay));
}

/// The share of the rate when `done` of the epochs are, which may be more than all.
inline double rate_share(schedule_kind schedule, double done, int halvings) {
  if (schedule == schedule_kind::constant) return 1;
  if (schedule == schedule_kind::plateau) return std::ldexp(1, -std::min(halvings, 10));
  const double rise = schedule == schedule_kind::one_cycle ? 0.1 : 0;
  const double fallen = std::min((done - rise) / (1 - rise), 1.0);
  return std::lerp(0.01, 1,
                   done < rise ? done / rise : (1 + std::cos(std::numbers::pi * fallen)) / 2);
}

/// The samples of one fold.
struct fold_data {
  any_source training;
  any_source held_out;  ///< it is empty in a refit
  Tensor targets;       ///< of those
};

/// Trains one fold's model, an epoch at a time, and keeps its best.
class fold_trainer {
 public:
  /// The model must be on its device.
  fold_trainer(std::unique_ptr<member> model, fold_data data, std::uint64_t seed)
      : member_(std::move(model)),
        optimiser_(optimiser_for(member_->model())),
        step_(
            *optimiser_, [this](torch::TensorList batch) { return member_->loss(batch); },
            options().step),
        data_(std::move(data)),
        seed_(seed) {
    const std::int64_t count = data_.training.size;
    const std::int64_t size = options().batch_size > 0
                                  ? options().batch_size
                                  : std::clamp<std::int64_t>(count / 50, 8, 256);
    const bool lone_last = count > size && count % size == 1;  // a batch norm needs two
    steps_ = (count + size - (lone_last ? 2 : 1)) / size;
    training_ = member_->queue(
        data_.training, {.batch_size = size, .shuffle = true, .drop_last = lone_last, .seed = seed},
        true);
    if (data_.held_out.size == 0) return;
    held_out_ = member_->queue(data_.held_out, {.batch_size = 4 * std::min(size, count)}, false);
    judge_.emplace(member_->model(), member_->codec(), data_.targets);
  }
  fold_trainer(const fold_trainer&) = delete;
  fold_trainer& operator=(const fold_trainer&) = delete;
  ~fold_trainer() = default;

  [[nodiscard]] const member& model() const noexcept { return *member_; }
  [[nodiscard]] auto& step() noexcept { return step_; }
  [[nodiscard]] const std::optional<judge>& scorer() const noexcept { return judge_; }

  [[nodiscard]] const fold_data& data() const noexcept { return data_; }
  [[nodiscard]] std::uint64_t seed() const noexcept { return seed_; }
  [[nodiscard]] const std::shared_ptr<pipeline>& training_queue() const noexcept {
    return training_;
  }
  /// Null in a refit.
  [[nodiscard]] const std::shared_ptr<pipeline>& held_out_queue() const noexcept {
    return held_out_;
  }
  /// Whether its epoch has steps left.
  [[nodiscard]] bool has_batches() const noexcept {
    return !progress.stopped && progress.batches != steps_;
  }

  /// What is left of the epoch.
  [[nodiscard]] batch_range<std::vector<Tensor>> batches() const {
    training_->seek({.epoch = progress.epochs, .batches = progress.batches});
    return batches_of(training_, progress.epochs, torch_device());
  }

  void before_step() {
    const double done =
        progress.epochs + (static_cast<double>(progress.batches) / static_cast<double>(steps_));
    // A refit has no scores to find a plateau in.
    const bool blind = !judge_ && options().schedule == schedule_kind::plateau;
    optimiser_->param_groups().front().options().set_lr(
        options().lr * rate_share(blind ? schedule_kind::cosine : options().schedule,
                                  done / options().epochs, progress.halvings));
  }

  void after_step() {
    if (++progress.batches == steps_) step_.flush();
  }

  /// Runs what is left of the epoch by itself, and calls `may_save` where it could be saved.
  template <class MaySave>
  void train(MaySave may_save) {
    if (!has_batches()) return;
    // A fold's random numbers do not depend on how long the others train.
    if (progress.batches == 0) seed_torch(generator(seed_).fork(progress.epochs)());
    member_->model().model->train();
    for (const std::vector<Tensor>& batch : batches()) {
      before_step();
      progress.loss_sum += step_(batch).item<double>();
      after_step();
      may_save();
    }
  }

  /// Brings `progress` up to date, which waits for a GPU.
  void settle() {
    if (!unread_losses.defined()) return;
    progress.loss_sum += unread_losses.item<double>();
    unread_losses.zero_();
  }

  /// The outputs for the held-out samples, if there are any. It changes nothing that is saved.
  [[nodiscard]] Tensor validate(const std::function<void()>& before_batch) {
    if (!held_out_) return {};
    seed_torch(generator(seed_).fork(-1)());
    return member_->all_outputs(held_out_, [&](torch::TensorList) { before_batch(); });
  }

  /// Ends an epoch whose model gave these outputs. If it is the best, it keeps the `reported`
  /// scores.
  void end_epoch(const Tensor& given, const trials::objective& goal,
                 const std::vector<std::string>& reported) {
    settle();
    ++progress.epochs;
    progress.train_loss = std::exchange(progress.loss_sum, 0) /
                          static_cast<double>(std::exchange(progress.batches, 0));
    if (!judge_) return keep_as_best({});
    const Tensor outputs = member_->codec().uncrossed(given);
    const bool sound = outputs.isfinite().all().item<bool>();
    const double score =
        progress.curve.emplace_back(sound ? judge_->of_outputs(goal.metric, outputs) : NAN);
    if (sound && !std::isfinite(score) && goal.metric == "val_auc") {
      fail(
          "a fold holds out only one class, so it has no val_auc. Use fewer folds, or another "
          "metric");
    }
    if (std::isfinite(score) &&
        (progress.best.empty() || goal.better(score, progress.best.at(goal.metric)))) {
      keep_as_best(outputs);
      for (const std::string& name : reported) {
        progress.best[name] = name == goal.metric ? score : judge_->of_outputs(name, outputs);
      }
    }
    const int waited = progress.epochs - progress.best_epoch;
    if (waited > 0 && waited % 3 == 0) ++progress.halvings;
    progress.stopped = !sound || (options().patience > 0 && waited >= options().patience);
  }

  void keep_as_best(const Tensor& outputs) {
    progress.best_epoch = progress.epochs;
    progress.best_window = member_->form().window;
    progress.best_weights = state_dict(*member_->model().model);
    progress.best_outputs = outputs;
    best_check_.reset();
  }

  /// `member::check` with the best weights.
  const Tensor& best_check(const std::vector<shape>& inputs) {
    if (best_check_) return *best_check_;
    if (progress.best_window != member_->form().window) return best_check_.emplace();
    torch::nn::Module& model = *member_->model().model;
    const tensor_dict latest = state_dict(model);
    load_state_dict(model, progress.best_weights);
    best_check_ = member_->check(inputs);
    load_state_dict(model, latest);
    return *best_check_;
  }

  fold_progress progress;
  Tensor unread_losses;  ///< in a stack: where the device adds them up

 private:
  [[nodiscard]] const training_options& options() const noexcept {
    return member_->model().options;
  }

  std::unique_ptr<member> member_;
  std::unique_ptr<torch::optim::Optimizer> optimiser_;
  training_step<torch::optim::Optimizer, forward_function> step_;
  fold_data data_;
  std::uint64_t seed_;
  std::int64_t steps_ = 0;  // in an epoch
  std::shared_ptr<pipeline> training_;
  std::shared_ptr<pipeline> held_out_;
  std::optional<judge> judge_;
  std::optional<Tensor> best_check_;
};

}  // namespace drover::detail::fits
