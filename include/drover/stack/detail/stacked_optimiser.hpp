#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/variable.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>
#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/stack/detail/dense_chain.hpp>
#include <drover/train/detail/optim/member_wise.hpp>

namespace drover::detail::stacks {

using kernels::update_rule;

/// What the optimisers of a stack share. Group `i` has the options of member `i`, so that any
/// schedule acts on each member's rate, and the first group also lists the parameters.
class stacked_optimiser : public torch::optim::Optimizer, public member_wise_optimiser {
 public:
  /// What it keeps about one parameter.
  struct slot {
    Tensor parameter;
    std::int64_t steps = 0;
    Tensor first{};
    Tensor second{};  ///< undefined for SGD
  };

  Tensor step(LossClosure closure = nullptr) final {
    Tensor loss;
    if (closure) {
      const at::AutoGradMode enabled(true);
      loss = closure();
    }
    const parameter_flags stepped = with_gradients(*this);
    bool uploaded = false;
    for_each(stepped, [&](std::size_t i, const slot& own) {
      if (update_on_kernel(own)) return;
      if (!std::exchange(uploaded, true)) upload_rules();
      update_by_operators(own, table_[static_cast<std::int64_t>(i)]);
    });
    count(stepped);
    return loss;
  }

  /// For `torch::save`: the moments, the counts of steps and the rates.
  void save(torch::serialize::OutputArchive& archive) const final {
    std::vector<double> rates;
    rates.reserve(members_);
    for (const auto& group : param_groups_) rates.push_back(group.options().get_lr());
    archive.write("rates", rates);
    for (std::size_t i = 0; const slot& each : const_cast<stacked_optimiser*>(this)->slots()) {
      archive.write(concat("steps", i), each.steps);
      archive.write(concat("first", i), each.first, /*is_buffer=*/true);
      if (adaptive_) archive.write(concat("second", i), each.second, /*is_buffer=*/true);
      ++i;
    }
  }

  void load(torch::serialize::InputArchive& archive) final {
    const auto read = [&](const std::string& name) {
      c10::IValue value;
      archive.read(name, value);
      return value;
    };
    std::vector<slot> loaded = slots();
    for (std::size_t i = 0; slot& each : loaded) {
      each.steps = read(concat("steps", i)).toInt();
      each.first = read(concat("first", i)).toTensor();
      if (adaptive_) each.second = read(concat("second", i)).toTensor();
      if (each.first.sizes() != each.parameter.sizes()) {
        fail("this optimiser was saved for a stack of another size or shape. Build it as it was");
      }
      ++i;
    }
    slots_ = std::move(loaded);
    const std::vector<double> rates = read("rates").toDoubleVector();
    for (std::size_t i = 0; i != members_; ++i) param_groups_[i].options().set_lr(rates.at(i));
  }

  [[nodiscard]] std::int64_t members() const noexcept final { return std::ssize(param_groups_); }

  /// With moments that lie where their parameters now do.
  friend std::vector<slot>& slots_of(stacked_optimiser& optimiser) { return optimiser.slots(); }
  friend void optimises_stack(const stacked_optimiser& /*optimiser*/) {}

 protected:
  /// Throws `error` unless each parameter is listed once, and has a row for each of the options.
  template <class Options>
  stacked_optimiser(const std::vector<Tensor>& parameters, const std::vector<Options>& options,
                    bool adaptive)
      : Optimizer(parameters, first_of(options)), adaptive_(adaptive), members_(options.size()) {
    std::set<const void*> seen;
    for (const Tensor& each : parameters) {
      if (each.dim() == 0 || each.size(0) != std::ssize(options)) {
        fail("an optimiser has options for ", options.size(), " member(s), but a parameter of ",
             c10::str(each.sizes()), ". Give it one rate for each member, and build every layer ",
             "that has weights from drover::stack");
      }
      if (!seen.insert(each.unsafeGetTensorImpl()).second) {
        fail("a stack's optimiser was given one parameter twice. List it once");
      }
      slots_.push_back({.parameter = each});
    }
    // `add_param_group` would replace each option that has its default by the first member's.
    for (std::size_t i = 1; i != options.size(); ++i) {
      param_groups_.emplace_back(std::vector<Tensor>(), std::make_unique<Options>(options[i]));
    }
  }

 private:
  template <class Options>
  static std::unique_ptr<Options> first_of(const std::vector<Options>& options) {
    if (options.empty()) fail("an optimiser of a stack needs a rate or options for each member");
    return std::make_unique<Options>(options.front());
  }

  static constexpr std::array columns{&update_rule::decay,         &update_rule::first_keep,
                                      &update_rule::first_add,     &update_rule::rate,
                                      &update_rule::gradient_rate, &update_rule::second_keep,
                                      &update_rule::second_add,    &update_rule::shrink,
                                      &update_rule::root_scale,    &update_rule::eps};

  /// For a parameter's step of this number, from 1.
  [[nodiscard]] virtual update_rule rule_for(const torch::optim::OptimizerOptions& options,
                                             std::int64_t step) const = 0;

  std::vector<slot>& slots() {
    if (param_groups_.size() != members_ ||
        param_groups_.front().params().size() != slots_.size()) {
      fail("the groups of a stack's optimiser are its members, so none can be added. Give further ",
           "parameters an optimiser of their own");
    }
    for (slot& each : slots_) {
      for (Tensor* moment : {&each.first, adaptive_ ? &each.second : &each.first}) {
        const Tensor& like = each.parameter;
        if (!moment->defined()) *moment = at::zeros(like.sizes(), like.options());
        if (!moment->options().type_equal(like.options()) || moment->device() != like.device()) {
          *moment = moment->to(like.options());
        }
      }
    }
    return slots_;
  }

  template <class Visit>
  void for_each(const parameter_flags& chosen, Visit visit) {
    const at::NoGradGuard no_grad;
    rules_step_ = 0;  // the options may have changed
    for (std::size_t i = 0; slot& each : slots()) {
      if (chosen[i]) visit(i, each);
      ++i;
    }
  }

  /// Each member's rule for a parameter's next step.
  const std::vector<update_rule>& next_rules(const slot& own) {
    if (std::exchange(rules_step_, own.steps + 1) == own.steps + 1) return rules_;
    rules_.clear();
    for (const auto& group : param_groups_)
      rules_.push_back(rule_for(group.options(), rules_step_));
    return rules_;
  }

  bool update_on_kernel(const slot& own) {
    const Tensor& weights = own.parameter;
    if (chosen_dense_form() == nullptr || !plain(weights) || !weights.is_contiguous() ||
        !plain(weights.grad(), weights.sizes()) || own.first.sizes() != weights.sizes()) {
      return false;
    }
    const Tensor gradients = dense(weights.grad());
    const kernels::update_job job{.rules = next_rules(own).data(),
                                  .count = weights.numel() / members(),
                                  .weights = address<float>(weights),
                                  .gradients = address<const float>(gradients),
                                  .first = address<float>(own.first),
                                  .second = address<float>(own.second)};
    share_out(members(), [&](std::int64_t first, std::int64_t last) {
      chosen_dense_form()->update(job, first, last);
    });
    return true;
  }

  /// Brings every parameter's next rules to the device, at an address that a graph can rely on.
  void upload_rules() {
    std::vector<double> numbers;
    for (const slot& own : slots_) {
      for (const auto column : columns) {
        for (const update_rule& rule : next_rules(own)) numbers.push_back(rule.*column);
      }
    }
    const Tensor& like = slots_.front().parameter;
    const at::ScalarType type = at::promote_types(like.scalar_type(), at::kFloat);
    const Tensor host =
        at::from_blob(numbers.data(), {std::ssize(slots_), std::ssize(columns), members()},
                      at::kDouble)
            .to(type);
    if (!table_.defined() || table_.device() != like.device() || table_.scalar_type() != type) {
      table_ = at::empty_like(host, like.device());
    }
    table_.copy_(host, /*non_blocking=*/true);  // CUDA copies pageable memory before it returns
  }

  /// `rules` is [columns, members].
  void update_by_operators(const slot& own, const Tensor& rules) const {
    const Tensor& weights = own.parameter;
    const auto of = [&](double update_rule::* column) {
      return along_members(rules[std::ranges::find(columns, column) - columns.begin()], weights);
    };
    const Tensor g = at::addcmul(weights.grad(), of(&update_rule::decay), weights);
    own.first.mul_(of(&update_rule::first_keep)).addcmul_(of(&update_rule::first_add), g);
    const Tensor step = own.first * of(&update_rule::rate);
    if (!adaptive_) {
      weights.sub_(step.addcmul_(of(&update_rule::gradient_rate), g));
      return;
    }
    own.second.mul_(of(&update_rule::second_keep)).addcmul_(of(&update_rule::second_add) * g, g);
    const Tensor root =
        at::addcmul(of(&update_rule::eps), of(&update_rule::root_scale), own.second.sqrt());
    weights.mul_(of(&update_rule::shrink)).addcdiv_(step, root, -1);
  }

  // NOLINTBEGIN(misc-override-with-different-visibility): they are not for users
  bool is_steady() final { return true; }

  void launch(const parameter_flags& stepped, const Tensor& /*skip*/) final {
    for_each(stepped, [&](std::size_t i, const slot& own) {
      update_by_operators(own, table_[static_cast<std::int64_t>(i)]);
    });
  }

  void count(const parameter_flags& stepped) final {
    for_each(stepped, [](std::size_t /*number*/, slot& own) {
      ++own.steps;
      // A graph that holds the old values must refuse to go backward.
      torch::autograd::impl::bump_version(own.parameter);
    });
  }

  void refresh(const parameter_flags& /*stepped*/, frozen_values& frozen) final {
    for_each(parameter_flags(slots_.size(), true), [&](std::size_t /*number*/, const slot& own) {
      frozen.add(own.first);
      if (adaptive_) frozen.add(own.second);
    });
    upload_rules();
    frozen.add(table_);
  }

  void settle() final {}
  // NOLINTEND(misc-override-with-different-visibility)

  bool adaptive_;
  std::size_t members_;
  std::vector<slot> slots_;
  std::vector<update_rule> rules_;
  std::int64_t rules_step_ = 0;
  Tensor table_;  // [parameters, columns, members]
};

}  // namespace drover::detail::stacks
