#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/train/detail/checkpoint/tensor_table.hpp>
#include <drover/train/detail/fit/reviewing.hpp>

namespace drover::detail::fits {

/// Makes the file of a trial's best model, and the file of targets that all the trials share.
class model_writer {
 public:
  /// All three must outlive it.
  model_writer(const trials::trial_order& order, const folds::plan& plan,
               std::deque<fold_trainer>& all, model_notes notes)
      : order_(&order), plan_(&plan), folds_(&all), notes_(std::move(notes)) {}

  /// Throws `error` if val_loss ranks different losses. Returns false if no trial has saved the
  /// folder's targets yet.
  bool require_same_loss() const {  // NOLINT(modernize-use-nodiscard): it is a check too
    const std::optional<tensor_file> file = trials::open_sealed(dir() / trials::targets_file);
    const std::string other = file ? trials::note_of(file->metadata(), "loss") : loss_name();
    if (other != loss_name() && order_->goal.metric == "val_loss") {
      fail("this config's loss is ", loss_name(), ", and another's is ", other,
           ", so val_loss cannot ",
           "rank them. In a new folder, rank by another metric, such as val_rmse");
    }
    if (!file || order_->goal.metric != "val_loss") return file.has_value();
    const double mark = folds_->front().scorer()->loss_mark();
    const double others =
        std::strtod(trials::note_of(file->metadata(), "loss_mark").c_str(), nullptr);
    if (std::abs(mark - others) > 1e-5 + (1e-3 * std::abs(others))) {
      fail(
          "this config's loss gives other values than another's, so val_loss cannot rank them. In "
          "a ",
          "new folder, rank by another metric, such as val_rmse");
    }
    return true;
  }

  trials::checkpoint_contents contents() {
    tensor_dict tensors;
    model_notes notes = notes_;
    for (fold_trainer& each : *folds_) {
      const std::size_t fold = notes.members.size();
      member_form& form = notes.members.emplace_back(each.model().form());
      form.prefix = prefix_of(fold, folds_->size());
      form.weight = 1 / static_cast<double>(folds_->size());
      form.epochs = each.progress.best_epoch;
      form.window = each.progress.best_window;
      each.model().add_to(tensors, form.prefix, each.progress.best_weights,
                          each.best_check(notes.inputs));
      if (each.scorer()) tensors[held_out_name(fold)] = each.progress.best_outputs;
    }
    if (folds_->front().scorer()) {
      save_targets();
      if (!baselines_) baselines_ = baselines_for(*folds_, *plan_);
      trials::review review = review_of(*folds_, order_->goal.metric);
      review.baselines = *baselines_;
      std::string text = trials::json_text(trials::encode(review));
      tensors[trials::review_tensor] =
          torch::from_blob(text.data(), {std::ssize(text)}, torch::kUInt8).clone();
    }
    for (auto& [name, tensor] : tensors) tensor = tensor.to_dense();
    trials::checkpoint_contents made = trials::contents_of(tensors);
    made.notes[model_note] = trials::json_text(trials::encode(notes));
    return made;
  }

 private:
  [[nodiscard]] std::filesystem::path dir() const {
    return order_->folder.parent_path().parent_path();
  }

  /// Scaling changes a loss of numbers too.
  [[nodiscard]] std::string loss_name() const {
    const learner& first = folds_->front().model().model();
    const bool unscaled = first.loss.targets == target_kind::numbers && !first.options.scale;
    return first.loss.name + (unscaled ? ", unscaled" : "");
  }

  /// With them, a program that has only the folder can choose an ensemble.
  void save_targets() {
    if (std::exchange(targets_saved_, true) || require_same_loss()) return;
    const std::vector<named_ref> tensors{{"roles", plan_->roles}, {"targets", plan_->targets}};
    write_safetensors(dir() / trials::targets_file, tensors,
                      trials::sealed(trials::digest_of(tensors),
                                     {{"loss", loss_name()},
                                      {"loss_mark", concat(folds_->front().scorer()->loss_mark())},
                                      {"metric", order_->goal.metric},
                                      {"best", order_->goal.maximize ? "highest" : "lowest"}}));
  }

  const trials::trial_order* order_;
  const folds::plan* plan_;
  std::deque<fold_trainer>* folds_;
  model_notes notes_;
  std::optional<std::map<std::string, scores>> baselines_;
  bool targets_saved_ = false;
};

}  // namespace drover::detail::fits
