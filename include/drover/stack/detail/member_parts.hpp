#pragma once

// The parts of a stack's checkpoint that have a share for each member.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <drover/stack/optimisers.hpp>
#include <drover/stack/state_dict.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>
#include <drover/train/detail/checkpoint/optimiser_part.hpp>
#include <drover/train/detail/checkpoint/part.hpp>

namespace drover::detail::trials {

/// As a `part`, it saves and restores only what the members have in common, which comes first.
class member_part : public part {
 public:
  member_part() : part(stage::value) {}

  /// Adds the live tensors whose first dimension counts the members.
  virtual void add_stacked(tensor_dict& /*all*/) {}
  /// Adds those of them that belong in the file of the best model.
  virtual void add_stacked_weights(tensor_dict& /*all*/) {}
  /// Before the `live` tensors of all the parts are overwritten with such as are `saved`.
  virtual void make_room(const tensor_dict& /*live*/, const tensor_dict& /*saved*/) {}
  [[nodiscard]] virtual json save_member(std::size_t /*member*/) { return json_null(); }
  virtual void restore_member(std::size_t /*member*/, const json& /*saved*/) {}

  json save(save_context& /*to*/) override { return json_null(); }
  void restore(const json& /*saved*/, restore_context& /*from*/) override {}
  /// No stack has written one, and `stack_parts` refuses any other's.
  void restore_version_1(const json& /*saved*/, const tensor_dict& /*file*/) final {}
};

class stacked_model_part final : public member_part {
 public:
  /// `names` is as for `model_part`.
  stacked_model_part(std::function<torch::nn::Module&()> model, std::string names)
      : model_(std::move(model)), names_(std::move(names)) {}

  void add_stacked(tensor_dict& all) override {
    for (const auto& [name, tensor] : stacks::stacked_state(model_())) all[names_ + name] = tensor;
  }
  void add_stacked_weights(tensor_dict& all) override { add_stacked(all); }

  json save(save_context& /*to*/) override {
    modes now;
    for (const auto* each : modules_of(model_())) now.training.push_back(each->is_training());
    for (const auto& each : model_().parameters()) now.learning.push_back(each.requires_grad());
    return encode(now);
  }

  void restore(const json& saved, restore_context& /*from*/) override {
    const auto then = decode<modes>(saved);
    const auto modules = modules_of(model_());
    const auto parameters = model_().parameters();
    if (then.training.size() != modules.size() || then.learning.size() != parameters.size()) {
      fail("its ", model_().name(), " had other layers. Build the model as it was when saved");
    }
    for (std::size_t i = 0; i != modules.size(); ++i) modules[i]->train(then.training[i]);
    for (std::size_t i = 0; i != parameters.size(); ++i) {
      parameters[i].set_requires_grad(then.learning[i]);
    }
  }

  struct modes {
    using format = extensible;
    std::vector<bool> training{};  ///< by module
    std::vector<bool> learning{};  ///< by parameter
  };

 private:
  std::function<torch::nn::Module&()> model_;
  std::string names_;
};

template <class Stock, class Options>
class stacked_optimiser_part final : public member_part {
 public:
  /// `step` is null for an optimiser alone.
  stacked_optimiser_part(stacks::optimiser<Stock, Options>& optimiser, steps::stepper* step)
      : optimiser_(&optimiser), step_(step) {}

  void add_stacked(tensor_dict& all) override {
    for (std::size_t i = 0; const auto& each : slots_of(*optimiser_)) {
      const std::string name = concat(prefix, i++, '/');
      all[name + (each.second.defined() ? "exp_avg" : "momentum_buffer")] = each.first;
      if (each.second.defined()) all[name + "exp_avg_sq"] = each.second;
      if (keeps_gradient(each.parameter)) all[name + "grad"] = each.parameter.grad();
    }
  }

  json save_member(std::size_t member) override {
    json saved = json_object();
    visit_options(options_of(member), [&](const char* name, const auto& field) {
      add_field(saved, name, encode(field));
    });
    return saved;
  }

  void restore_member(std::size_t member, const json& saved) override {
    visit_options(options_of(member),
                  [&](const char* name, auto& field) { read_if_present(saved, name, field); });
  }

  json save(save_context& /*to*/) override {
    shared_state now{.optimiser = kind};
    if (step_ != nullptr) now.training_step = step_->save();
    for (const auto& each : slots_of(*optimiser_)) {
      now.steps.push_back(each.steps);
      now.gradients.push_back(keeps_gradient(each.parameter));
    }
    json saved = encode(now);
    schedules_.add_to(saved);
    return saved;
  }

  void loop_resumes() override { schedules_.loop_resumes(); }

  void restore(const json& saved, restore_context& from) override {
    const auto then = decode<shared_state>(saved);
    auto& slots = slots_of(*optimiser_);
    if (then.optimiser != kind || then.steps.size() != slots.size()) {
      fail("it holds ", then.optimiser, " with ", then.steps.size(),
           " parameter(s), but the trial ", "has ", kind, " with ", slots.size());
    }
    if (step_ != nullptr) step_->restore(then.training_step);
    schedules_.restore(saved, from);
    for (std::size_t i = 0; i != slots.size(); ++i) {
      const torch::Tensor& parameter = slots[i].parameter;
      slots[i].steps = then.steps[i];
      parameter.mutable_grad() =
          then.gradients.at(i) ? torch::zeros_like(parameter) : torch::Tensor();
    }
  }

  struct shared_state {
    using format = extensible;
    std::string optimiser{};
    std::vector<std::int64_t> steps{};  ///< by parameter
    std::vector<bool> gradients{};      ///< likewise: whether the files have its gradient
    detail::steps::progress training_step{};
  };

 private:
  static constexpr const char* kind = []() -> const char* {
    if (std::same_as<Stock, torch::optim::SGD>) return "SGD";
    return std::same_as<Stock, torch::optim::Adam> ? "Adam" : "AdamW";
  }();

  [[nodiscard]] Options& options_of(std::size_t member) const {
    return static_cast<Options&>(optimiser_->param_groups().at(member).options());
  }

  /// A training step drops them unless it is accumulating.
  [[nodiscard]] bool keeps_gradient(const torch::Tensor& parameter) const {
    return parameter.grad().defined() && (step_ == nullptr || step_->save().pending > 0);
  }

  stacks::optimiser<Stock, Options>* optimiser_;
  steps::stepper* step_;
  saved_schedules schedules_{*optimiser_};
};

class stacked_tensor_part final : public member_part {
 public:
  explicit stacked_tensor_part(torch::Tensor& tensor) : tensor_(&tensor) {}
  void add_stacked(tensor_dict& all) override { all[prefix + "tensor"] = *tensor_; }

  /// The variable may have been given another tensor since the function made it.
  void make_room(const tensor_dict& live, const tensor_dict& saved) override {
    const std::string name = prefix + "tensor";
    const auto is_also_it = [&](const tensor_dict::value_type& other) {
      return other.first != name && other.second.const_data_ptr() == tensor_->const_data_ptr();
    };
    const torch::Dtype type = saved.at(name).scalar_type();
    if (tensor_->requires_grad() && tensor_->is_leaf()) return;  // an optimiser may hold it
    if (type != tensor_->scalar_type() || std::ranges::any_of(live, is_also_it)) {
      *tensor_ = torch::empty(tensor_->sizes(), tensor_->options().dtype(type));
    }
  }

 private:
  torch::Tensor* tensor_;
};

template <class T>
class member_values_part final : public member_part {
 public:
  member_values_part(std::vector<T>& values, const group_state& group)
      : values_(&values), group_(&group) {}

  json save_member(std::size_t member) override {
    return encode<purpose::record, T>(all()[member]);
  }
  void restore_member(std::size_t member, const json& saved) override {
    // The program may refer into one that has not changed.
    if (json_text(save_member(member)) != json_text(saved)) all()[member] = decode<T>(saved);
  }

 private:
  [[nodiscard]] std::vector<T>& all() const {
    group_->require_one_each(values_->size(), "element of a vector in its checkpoint");
    return *values_;
  }

  std::vector<T>* values_;
  const group_state* group_;
};

}  // namespace drover::detail::trials
