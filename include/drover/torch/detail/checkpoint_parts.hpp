#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Generator.h>
#include <torch/nn/module.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/sgd.h>

#include <drover/prefetch/queue_position.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/torch/detail/saved_state.hpp>
#include <drover/torch/state_dict.hpp>

// How each kind of thing goes into a checkpoint and comes out of it. A part puts its tensors under
// names that start with its prefix, and returns the rest of its state as JSON.
namespace drover::detail::trials {

struct part_slot {
  tensor_dict* tensors = nullptr;
  std::string prefix{};        ///< "drover/<position>/"
  std::string model_prefix{};  ///< of a model's own tensors: "" for the first, then "model2/"
  save_kind kind = save_kind::between_epochs;

  void put(const std::string& name, const torch::Tensor& tensor) const {
    if (tensor.defined()) (*tensors)[prefix + name] = tensor;
  }

  /// Undefined if there is none.
  [[nodiscard]] torch::Tensor get(const std::string& name) const {
    const auto found = tensors->find(prefix + name);
    return found != tensors->end() ? found->second : torch::Tensor();
  }

  /// With the device, dtype and layout of `like`, whose shape it must have.
  [[nodiscard]] torch::Tensor get(const std::string& name, const torch::Tensor& like) const {
    const torch::Tensor stored = get(name);
    if (!stored.defined()) return {};
    if (stored.sizes() != like.sizes()) {
      fail(prefix, name, " has shape ", shape_text(stored.sizes().vec()), ", but ",
           shape_text(like.sizes().vec()), " is needed");
    }
    return torch::empty_like(like.detach()).copy_(stored);
  }
};

template <class T>
concept model_handle = requires(T& handle) {
  { *handle } -> std::convertible_to<torch::nn::Module&>;
};

template <class T>
concept model_part = model_handle<T> || std::derived_from<T, torch::nn::Module>;

template <class T>
concept queue_part = requires(T& queue) { queue.seek(queue_position(queue.position())); };

inline json save_model(const part_slot& slot, const torch::nn::Module& model) {
  for (auto& [name, tensor] : live_state(model)) (*slot.tensors)[slot.model_prefix + name] = tensor;
  if (slot.kind == save_kind::mid_epoch) {  // they may be accumulating over several batches
    for (const auto& each : model.named_parameters()) {
      if (each->grad().defined()) slot.put("grad/" + each.key(), each->grad().to_dense());
    }
  }
  json training = json_array();
  add_item(training, encode(model.is_training()));
  for (const auto& child : model.modules(false)) add_item(training, encode(child->is_training()));
  return training;
}

inline void restore_model(const part_slot& slot, torch::nn::Module& model, const json& training) {
  tensor_dict own;
  for (const auto& [name, tensor] : *slot.tensors) {
    const bool another_model =
        slot.model_prefix.empty() && name.starts_with("model") && name.find('/') < name.find('.');
    if (name.starts_with(slot.model_prefix) && !name.starts_with("drover/") && !another_model) {
      own.emplace(name.substr(slot.model_prefix.size()), tensor);
    }
  }
  load_state_dict(model, own);
  for (const auto& each : model.named_parameters()) {
    each->mutable_grad() = slot.get("grad/" + each.key(), each.value());
  }
  std::size_t i = 0;  // parents come first, and set their children too
  model.train(decode<bool>(item_of(training, i++)));
  for (const auto& child : model.modules(false)) child->train(decode<bool>(item_of(training, i++)));
}

/// Calls `visit(name, tensor)` for each tensor that an optimiser keeps for one parameter.
template <class State, class Visit>
void visit_moments(State& state, Visit visit) {
  if constexpr (requires { state.momentum_buffer(); }) {
    visit("momentum_buffer", state.momentum_buffer());
  }
  if constexpr (requires { state.exp_avg(); }) {
    visit("exp_avg", state.exp_avg());
    visit("exp_avg_sq", state.exp_avg_sq());
    visit("max_exp_avg_sq", state.max_exp_avg_sq());
  }
  if constexpr (requires { state.square_avg(); }) {
    visit("square_avg", state.square_avg());
    visit("grad_avg", state.grad_avg());
  }
}

/// Calls `visit(name, state)` with a blank state of the optimiser's kind.
template <class Visit>
void visit_kind(const torch::optim::Optimizer& optimiser, Visit visit) {
  using namespace torch::optim;
  if (dynamic_cast<const SGD*>(&optimiser)) return visit("SGD", SGDParamState());
  if (dynamic_cast<const Adam*>(&optimiser)) return visit("Adam", AdamParamState());
  if (dynamic_cast<const AdamW*>(&optimiser)) return visit("AdamW", AdamWParamState());
  if (dynamic_cast<const RMSprop*>(&optimiser)) return visit("RMSprop", RMSpropParamState());
  fail("a checkpoint can hold SGD, Adam, AdamW and RMSprop, but no other optimiser");
}

/// Parameters are numbered through all the groups, as in Python's `state_dict`.
inline json save_optimiser(const part_slot& slot, torch::optim::Optimizer& optimiser) {
  json saved = json_object();
  visit_kind(optimiser, [&]<class State>(const char* kind, const State& /*blank*/) {
    json rates = json_array();
    json steps = json_array();  // null for a parameter that has no state yet
    std::size_t parameters = 0;
    for (const auto& group : optimiser.param_groups()) {
      add_item(rates, encode(group.options().get_lr()));
      for (const torch::Tensor& parameter : group.params()) {
        const std::string name = concat(parameters++, '/');
        const auto found = optimiser.state().find(parameter.unsafeGetTensorImpl());
        if (found == optimiser.state().end()) {
          add_item(steps, json_null());
          continue;
        }
        auto& state = dynamic_cast<State&>(*found->second);
        std::int64_t count = 0;
        if constexpr (requires { state.step(); }) count = state.step();
        add_item(steps, encode(count));
        visit_moments(state, [&](const char* moment, const torch::Tensor& tensor) {
          slot.put(name + moment, tensor);
        });
      }
    }
    add_field(saved, "lr", std::move(rates));
    add_field(saved, "steps", std::move(steps));
    add_field(saved, "optimiser", encode(std::string(kind)));
  });
  return saved;
}

inline void restore_optimiser(const part_slot& slot, torch::optim::Optimizer& optimiser,
                              const json& saved) {
  tensor_dict unused;
  const json now = save_optimiser({.tensors = &unused}, optimiser);
  const auto outline = [](const json& of) {
    return concat(decode_text(field_of(of, "optimiser")), " with ",
                  items_of(field_of(of, "steps")).size(), " parameter(s) in ",
                  items_of(field_of(of, "lr")).size(), " group(s)");
  };
  if (outline(saved) != outline(now)) {
    fail("it holds ", outline(saved), ", but the trial has ", outline(now));
  }
  optimiser.state().clear();
  visit_kind(optimiser, [&]<class State>(const char* /*kind*/, const State& blank) {
    std::size_t groups = 0;
    std::size_t parameters = 0;
    for (auto& group : optimiser.param_groups()) {
      group.options().set_lr(decode<double>(item_of(field_of(saved, "lr"), groups++)));
      for (const torch::Tensor& parameter : group.params()) {
        const std::string name = concat(parameters, '/');
        const json& steps = item_of(field_of(saved, "steps"), parameters++);
        if (steps.is_null()) continue;
        auto state = std::make_unique<State>(blank);
        if constexpr (requires { state->step(); }) state->step(decode<std::int64_t>(steps));
        visit_moments(*state, [&](const char* moment, torch::Tensor& tensor) {
          tensor = slot.get(name + moment, parameter);
        });
        optimiser.state()[parameter.unsafeGetTensorImpl()] = std::move(state);
      }
    }
  });
}

/// A schedule's position is protected, and has no accessor.
struct schedule_position : torch::optim::LRScheduler {
  static unsigned& of(torch::optim::LRScheduler& schedule) {
    return schedule.*&schedule_position::step_count_;
  }
};

template <class T>
json save_part(const part_slot& slot, T& part) {
  if constexpr (model_handle<T>) {
    return save_model(slot, *part);
  } else if constexpr (model_part<T>) {
    return save_model(slot, part);
  } else if constexpr (std::derived_from<T, torch::optim::Optimizer>) {
    return save_optimiser(slot, part);
  } else if constexpr (std::derived_from<T, torch::optim::LRScheduler>) {
    return encode(schedule_position::of(part));
  } else if constexpr (has_saved_state<T>) {
    return encode(state_to_save(part));
  } else if constexpr (queue_part<T>) {
    // After an epoch nothing is skipped, even by a loop that always asks for the same epoch.
    const queue_position at = part.position();
    const bool over = slot.kind != save_kind::mid_epoch && at.batches > 0;
    return encode(over ? queue_position{.epoch = at.epoch + 1} : at);
  } else if constexpr (std::same_as<T, at::Generator>) {
    const std::scoped_lock lock(part.mutex());
    slot.put("state", part.get_state());
    return encode(std::string("generator"));
  } else if constexpr (std::same_as<T, torch::Tensor>) {
    slot.put("tensor", part);
    return encode(std::string("tensor"));
  } else {
    return encode(part);
  }
}

template <class T>
void restore_part(const part_slot& slot, T& part, const json& saved) {
  if constexpr (model_handle<T>) {
    restore_model(slot, *part, saved);
  } else if constexpr (model_part<T>) {
    restore_model(slot, part, saved);
  } else if constexpr (std::derived_from<T, torch::optim::Optimizer>) {
    restore_optimiser(slot, part, saved);
  } else if constexpr (std::derived_from<T, torch::optim::LRScheduler>) {
    schedule_position::of(part) = decode<unsigned>(saved);
  } else if constexpr (has_saved_state<T>) {
    state_to_save(part) = decode<typename T::state_type>(saved);
  } else if constexpr (queue_part<T>) {
    part.seek(decode<queue_position>(saved));
  } else if constexpr (std::same_as<T, at::Generator>) {
    if (!slot.get("state").defined()) fail(slot.prefix, "state is missing");
    const std::scoped_lock lock(part.mutex());
    part.set_state(slot.get("state"));
  } else if constexpr (std::same_as<T, torch::Tensor>) {
    const torch::Tensor stored = slot.get("tensor");
    if (!part.defined() || !stored.defined()) {
      part = stored;
    } else if (part.requires_grad() || part.sizes() == stored.sizes()) {
      part.detach().copy_(slot.get("tensor", part));  // in place: an optimiser may hold it
    } else {
      part = stored.to(part.device());
    }
  } else {
    part = decode<T>(saved);
  }
}

}  // namespace drover::detail::trials
