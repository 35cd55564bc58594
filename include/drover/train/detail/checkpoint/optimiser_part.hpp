#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <torch/optim/optimizer.h>

#include <drover/torch/codec.hpp>
#include <drover/train/detail/checkpoint/part.hpp>
#include <drover/train/detail/checkpoint/saved_schedules.hpp>
#include <drover/train/detail/optim/device_optimiser.hpp>
#include <drover/train/detail/step/stepper.hpp>

namespace drover::detail::trials {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a member's name
#define DROVER_FIELD(name) \
  if constexpr (requires { owner.name(); }) visit(#name, owner.name())

/// Calls `visit(name, field)` for each of an optimiser's options.
template <class Options, class Visit>
void visit_options(Options& owner, Visit visit) {
  DROVER_FIELD(lr);
  DROVER_FIELD(weight_decay);
  DROVER_FIELD(eps);
  DROVER_FIELD(betas);
  DROVER_FIELD(amsgrad);
  DROVER_FIELD(momentum);
  DROVER_FIELD(dampening);
  DROVER_FIELD(nesterov);
  DROVER_FIELD(alpha);
  DROVER_FIELD(centered);
  DROVER_FIELD(lr_decay);
  DROVER_FIELD(initial_accumulator_value);
  DROVER_FIELD(max_iter);
  DROVER_FIELD(max_eval);
  DROVER_FIELD(tolerance_grad);
  DROVER_FIELD(tolerance_change);
  DROVER_FIELD(history_size);
  DROVER_FIELD(line_search_fn);
}

/// The same for what it keeps about one parameter. The names are Python's.
template <class State, class Visit>
void visit_state(State& owner, Visit visit) {
  DROVER_FIELD(step);
  DROVER_FIELD(momentum_buffer);
  DROVER_FIELD(exp_avg);
  DROVER_FIELD(exp_avg_sq);
  DROVER_FIELD(max_exp_avg_sq);
  DROVER_FIELD(square_avg);
  DROVER_FIELD(grad_avg);
  DROVER_FIELD(sum);
  DROVER_FIELD(func_evals);
  DROVER_FIELD(n_iter);
  DROVER_FIELD(t);
  DROVER_FIELD(prev_loss);
  DROVER_FIELD(d);
  DROVER_FIELD(H_diag);
  DROVER_FIELD(prev_flat_grad);
  DROVER_FIELD(old_dirs);
  DROVER_FIELD(old_stps);
  DROVER_FIELD(ro);
  DROVER_FIELD(al);
}

#undef DROVER_FIELD

/// An optimiser that has these options and this state. Its parameters are numbered through all the
/// groups, as in Python's `state_dict`. A training step is its optimiser and one more field, so a
/// program can go from the one to the other and keep its folders.
template <class Options, class State>
class optimiser_part final : public part {
 public:
  optimiser_part(torch::optim::Optimizer& optimiser, std::string kind, steps::stepper* step)
      : part(stage::optimiser), optimiser_(&optimiser), kind_(std::move(kind)), step_(step) {}

  json save(save_context& to) override {
    settle();
    const tensor_references by_index([&](const torch::Tensor& t) { return to.table.add(t); });
    json groups = json_array();
    std::size_t count = 0;
    for (auto& group : optimiser_->param_groups()) {
      json parameters = json_array();
      for (const torch::Tensor& each : group.params()) {
        add_item(parameters, save_parameter(each, concat(prefix, count++, '/'), to));
      }
      json saved = save_options(group.options());
      add_field(saved, "parameters", std::move(parameters));
      add_item(groups, std::move(saved));
    }
    json saved = save_options(optimiser_->defaults());
    add_field(saved, "optimiser", encode(kind_));
    add_field(saved, "groups", std::move(groups));
    if (step_ != nullptr) add_field(saved, "training_step", encode(step_->save()));
    schedules_.add_to(saved);
    return saved;
  }

  void prepare(const json& saved, restored_table& table) override {
    require_kind(saved);
    for (const json& group : items_of(field_of(saved, "groups"))) {
      for (const json& each : items_of(field_of(group, "parameters"))) {
        const auto index = decode<std::int64_t>(field_of(each, "tensor"));
        if (table.at(index).defined() || !table.entry(index).name.starts_with(prefix)) continue;
        fail("its ", kind_, " has a parameter that the trial's checkpoint lacks. Give that tensor ",
             "to the checkpoint, and delete the trial's folder");
      }
    }
  }

  /// Until it is for good there is no state, since LibTorch would refuse to add a group again whose
  /// parameters have any. Adagrad cannot be without.
  void restore(const json& saved, restore_context& from) override {
    const tensor_references by_index(
        {}, [&](const packed_tensor& packed) { return from.table.at(packed); });
    restore_step(saved);
    const auto groups = items_of(field_of(saved, "groups"));
    const bool with_state = from.when == restoring::for_good || kind_ == "Adagrad";
    restore_options(optimiser_->defaults(), saved);
    optimiser_->state().clear();
    auto& live = optimiser_->param_groups();
    // A group that was added again takes the first one's place, as the program may refer into it.
    const std::size_t extra = live.size() - std::min(live.size(), groups.size());
    while (live.size() > groups.size()) {
      if (from.again && live.size() > extra) {
        auto* const first = &live[live.size() - 1 - extra];
        std::destroy_at(first);
        std::construct_at(first, std::move(live.back()));
      }
      live.pop_back();
    }
    for (std::size_t i = 0; i != groups.size(); ++i) {
      if (i == live.size())
        live.emplace_back(std::vector<torch::Tensor>(), optimiser_->defaults().clone());
      restore_options(live[i].options(), groups[i]);
      live[i].params().clear();
      for (const json& each : items_of(field_of(groups[i], "parameters"))) {
        live[i].params().push_back(from.table.at(decode<std::int64_t>(field_of(each, "tensor"))));
        if (with_state && has_field(each, "state"))
          restore_state(live[i].params().back(), field_of(each, "state"));
      }
    }
    schedules_.restore(saved, from);
  }

  [[nodiscard]] double sum_if_idle() const override {
    double sum = 0;
    for (const auto& group : optimiser_->param_groups()) {
      if (group.options().get_lr() != 0) return std::numeric_limits<double>::quiet_NaN();
      for (const torch::Tensor& each : group.params())
        sum += each.detach().abs().sum(torch::kFloat64).item<double>();
    }
    return sum;
  }

  void loop_resumes() override { schedules_.loop_resumes(); }

  void restore_version_1(const json& saved, const tensor_dict& file) override {
    require_kind(saved);
    restore_step(saved);
    const auto rates = items_of(field_of(saved, "lr"));
    const auto steps = items_of(field_of(saved, "steps"));  // null for one that has no state yet
    std::vector<torch::Tensor> all;
    auto& groups = optimiser_->param_groups();
    for (const auto& group : groups)
      all.insert(all.end(), group.params().begin(), group.params().end());
    if (rates.size() != groups.size() || steps.size() != all.size()) {
      fail("it holds ", steps.size(), " parameter(s) in ", rates.size(),
           " group(s), but the trial's ", kind_, " has ", all.size(), " in ", groups.size());
    }
    for (std::size_t i = 0; i != groups.size(); ++i)
      groups[i].options().set_lr(decode<double>(rates[i]));
    optimiser_->state().clear();
    for (std::size_t i = 0; i != all.size(); ++i) {
      if (steps[i].is_null()) continue;
      visit_state(new_state(all[i]), [&]<class Field>(const char* name, Field& field) {
        if constexpr (std::same_as<Field, std::int64_t>) {
          field = decode<Field>(steps[i]);
        } else if constexpr (std::same_as<Field, torch::Tensor>) {
          field = stored_like(file, concat(i, '/', name), all[i]);
        }
      });
    }
  }

  /// A fork keeps its own options.
  void restore_stacked(const json& common, const json& own, const tensor_dict& file,
                       restore_context& from) override {
    auto& group = optimiser_->param_groups().at(0);
    if (!from.forks) restore_options(group.options(), own);
    json saved = common;
    add_field(saved, "lr", encode(std::vector{group.options().get_lr()}));
    restore_version_1(saved, file);
    for (std::size_t i = 0; const torch::Tensor& each : group.params())
      each.mutable_grad() = stored_like(file, concat(i++, "/grad"), each);
    schedules_.restore(common, from);
  }

 private:
  void settle() const {
    if (auto* const fused = dynamic_cast<device_optimiser*>(optimiser_)) fused->settle();
  }

  void restore_step(const json& saved) const {
    settle();
    steps::progress reached;
    read_if_present(saved, "training_step", reached);
    if (step_ != nullptr) step_->restore(reached);
  }

  void require_kind(const json& saved) const {
    const auto kind = decode<std::string>(field_of(saved, "optimiser"));
    if (kind != kind_) fail("it holds ", kind, ", but the trial has ", kind_);
  }

  static json save_options(torch::optim::OptimizerOptions& options) {
    json saved = json_object();
    visit_options(dynamic_cast<Options&>(options), [&](const char* name, const auto& field) {
      add_field(saved, name, encode(field));
    });
    return saved;
  }

  /// In place, since the program may hold a reference to them.
  static void restore_options(torch::optim::OptimizerOptions& options, const json& saved) {
    visit_options(dynamic_cast<Options&>(options),
                  [&](const char* name, auto& field) { read_if_present(saved, name, field); });
  }

  json save_parameter(const torch::Tensor& parameter, const std::string& name, save_context& to) {
    if (!to.table.has(parameter) && !to.table.is_original(parameter)) {
      to.warn(concat("its ", kind_, " has a new parameter that its checkpoint lacks, so it could ",
                     "not be continued. Give that tensor to the checkpoint"));
    }
    json saved = json_object();
    to.table.name_next(name + "tensor");
    add_field(saved, "tensor", encode(to.table.add(parameter)));
    const auto found = optimiser_->state().find(parameter.unsafeGetTensorImpl());
    if (found == optimiser_->state().end()) return saved;
    json state = json_object();
    visit_state(dynamic_cast<State&>(*found->second), [&](const char* field, const auto& value) {
      to.table.name_next(name + field);
      add_field(state, field, encode(value));
    });
    add_field(saved, "state", std::move(state));
    return saved;
  }

  State& new_state(const torch::Tensor& parameter) {
    auto& slot = optimiser_->state()[parameter.unsafeGetTensorImpl()];
    slot = std::make_unique<State>();
    return static_cast<State&>(*slot);
  }

  void restore_state(const torch::Tensor& parameter, const json& saved) {
    visit_state(new_state(parameter), [&]<class Field>(const char* name, Field& field) {
      read_if_present(saved, name, field);
      if constexpr (std::same_as<Field, torch::Tensor>) {
        if (field.defined()) field = field.to(parameter.device());
      }
    });
  }

  torch::optim::Optimizer* optimiser_;
  std::string kind_;
  steps::stepper* step_;  // null for an optimiser alone
  saved_schedules schedules_{*optimiser_};
};

}  // namespace drover::detail::trials
