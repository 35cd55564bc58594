#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include <ATen/core/Generator.h>
#include <torch/nn/module.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/sgd.h>

#include <drover/os/error.hpp>
#include <drover/prefetch/prefetch_queue.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>
#include <drover/torch/detail/linkage.hpp>
#include <drover/train/detail/checkpoint/any_variable.hpp>
#include <drover/train/detail/checkpoint/script_model.hpp>
#include <drover/train/detail/optim/saved_state.hpp>
#include <drover/train/detail/step/stepper.hpp>

namespace drover::detail::trials {

class part;
class part_saver;

template <class T>
concept model_handle = requires(T& handle) {
  { *handle } -> std::convertible_to<torch::nn::Module&>;
};

/// Finds the module at each use, since a handle may be given another.
template <class T>
std::function<torch::nn::Module&()> model_in(T& thing) {
  return [&thing]() -> torch::nn::Module& {
    if constexpr (model_handle<T>) {
      return *thing;
    } else {
      return thing;
    }
  };
}

/// The parts that are neither models nor values.
template <class T>
concept machinery = std::derived_from<T, torch::optim::Optimizer> ||
                    std::derived_from<T, torch::optim::LRScheduler> || has_saved_state<T> ||
                    requires(T& thing) { resumable_step(thing); } ||
                    requires(T& thing) { queue_access::line_of(thing); };

template <class T>
concept handle_of_part = machinery<std::remove_cvref_t<decltype(*std::declval<T&>())>>;

/// A schedule's position is protected, and has no accessor.
struct schedule_position : torch::optim::LRScheduler {
  static unsigned& of(torch::optim::LRScheduler& schedule) {
    return schedule.*&schedule_position::step_count_;
  }
};

/// The parts of one checkpoint. It finds what kind each is, and leaves the rest to a `part_saver`,
/// which depends on none of the user's types.
class part_list {
 public:
  DROVER_TORCH_RUNTIME explicit part_list(group_state& trial);
  part_list(const part_list&) = delete;
  part_list& operator=(const part_list&) = delete;
  DROVER_TORCH_RUNTIME ~part_list();

  template <class T>
  void add(T& thing) {
    if constexpr (model_handle<T> || std::derived_from<T, torch::nn::Module>) {
      add_model(model_in(thing));
    } else if constexpr (script_module<T>) {
      add_model(script_model<T>(thing));
    } else if constexpr (std::derived_from<T, torch::optim::Optimizer>) {
      add_optimiser(thing);
    } else if constexpr (requires { resumable_step(thing); }) {
      add_optimiser(thing.optimiser(), &resumable_step(thing));
    } else if constexpr (std::derived_from<T, torch::optim::LRScheduler>) {
      add_value(any_variable::of(schedule_position::of(thing)));
    } else if constexpr (has_saved_state<T>) {
      add(state_to_save(thing));
    } else if constexpr (requires { queue_access::line_of(thing); }) {
      add_queue([&thing] { return queue_access::line_of(thing); });
    } else if constexpr (std::same_as<T, at::Generator>) {
      add_generator(thing);
    } else if constexpr (handle_of_part<T>) {
      static_assert(!handle_of_part<T>,
                    "drover: a checkpoint takes an optimiser, schedule, step or queue itself, and "
                    "no pointer to it. Pass *pointer");
    } else {
      add_value(any_variable::of(thing));
    }
  }

  /// The same for one member of a group. It has an element of each list, and a copy of the rest.
  template <class T>
  void add_for(std::size_t member, T& thing, const group_state& group) {
    constexpr bool common = std::is_scalar_v<T> || std::same_as<T, std::string> ||
                            std::same_as<T, at::Generator> ||
                            requires { queue_access::line_of(thing); };
    constexpr bool listed =
        !std::same_as<T, torch::Tensor> && !model_handle<T> && requires { thing.at(thing.size()); };
    static_assert(
        common || listed,
        "drover: a group's checkpoint cannot tell which member this part belongs to. Give it a "
        "std::vector with an element for each member");
    share(common && !std::same_as<T, at::Generator>);
    if constexpr (common) {
      add(thing);
    } else if constexpr (listed) {
      const auto find = [&thing, &group, member]() -> auto& {
        group.require_one_each(thing.size(), "element of a vector in its checkpoint");
        return thing.at(member);
      };
      using element = std::remove_reference_t<decltype(find())>;
      if constexpr (model_handle<element> || std::derived_from<element, torch::nn::Module>) {
        add_model([find]() -> torch::nn::Module& { return model_in(find())(); });
      } else if constexpr (machinery<element> || handle_of_part<element> ||
                           script_module<element> || std::same_as<element, at::Generator>) {
        add(find());
      } else {
        add_value(any_variable::found_by(find));
      }
    }
    share(false);
  }

  /// Call it once, after the last `add`. Throws `error` for a part that could not be saved.
  DROVER_TORCH_RUNTIME kept_variables variables();

  /// Whatever the program does to the parts from here to its epochs is meant, and stands.
  DROVER_TORCH_RUNTIME void keep_changes();

 private:
  DROVER_TORCH_RUNTIME void share(bool on);
  DROVER_TORCH_RUNTIME void add_part(std::unique_ptr<part> next);
  DROVER_TORCH_RUNTIME void add_model(std::function<torch::nn::Module&()> model);
  DROVER_TORCH_RUNTIME void add_queue(std::function<pipeline*()> line);
  DROVER_TORCH_RUNTIME void add_generator(at::Generator& generator);
  DROVER_TORCH_RUNTIME void add_value(any_variable value);

  template <class Options, class State>
  DROVER_TORCH_RUNTIME void add_optimiser_with(torch::optim::Optimizer& optimiser, const char* kind,
                                               steps::stepper* step);

  /// Only the kinds that a `T` can be are compiled.
  template <class Kind, class Options, class State, class T>
  bool add_if_kind(T& optimiser, const char* kind, steps::stepper* step) {
    if constexpr (std::derived_from<T, Kind> || std::derived_from<Kind, T>) {
      torch::optim::Optimizer& base = optimiser;
      if (dynamic_cast<Kind*>(&base) == nullptr) return false;
      add_optimiser_with<Options, State>(base, kind, step);
      return true;
    } else {
      return false;
    }
  }

  /// Throws `error` if it is of no kind that LibTorch has.
  template <class T>
  void add_optimiser(T& optimiser, steps::stepper* step = nullptr) {
    using namespace torch::optim;
    if (add_if_kind<SGD, SGDOptions, SGDParamState>(optimiser, "SGD", step) ||
        add_if_kind<Adam, AdamOptions, AdamParamState>(optimiser, "Adam", step) ||
        add_if_kind<AdamW, AdamWOptions, AdamWParamState>(optimiser, "AdamW", step) ||
        add_if_kind<RMSprop, RMSpropOptions, RMSpropParamState>(optimiser, "RMSprop", step) ||
        add_if_kind<Adagrad, AdagradOptions, AdagradParamState>(optimiser, "Adagrad", step) ||
        add_if_kind<LBFGS, LBFGSOptions, LBFGSParamState>(optimiser, "LBFGS", step)) {
      return;
    }
    fail("a checkpoint can hold SGD, Adam, AdamW, RMSprop, Adagrad and LBFGS, but no other ",
         "optimiser. Keep the state of your own in tensors, and give the checkpoint those");
  }

  std::unique_ptr<part_saver> saver_;
};

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/detail/checkpoint/impl/part_list.ipp>
#endif
