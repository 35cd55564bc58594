#pragma once

// What the optimisers share: they sort parameters into the lists that ATen's fused operators take.
//
// An optimiser's state stays LibTorch's own, so either can continue the other's, and the step
// counts and rates on the host stay the ones that count. The operators read copies of them on the
// parameters' device, where a captured CUDA graph can see them change.

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/variable.h>
#include <torch/optim/optimizer.h>
#include <torch/optim/sgd.h>
#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/train/detail/optim/device_optimiser.hpp>

namespace drover::detail::fused {

using torch::Tensor;

/// A number's copy on a device. It is written only when the number has changed.
class device_copy {
 public:
  const Tensor& of(double value, torch::Device device, torch::ScalarType type) {
    if (!tensor_.defined() || tensor_.device() != device) {
      tensor_ = at::full({}, value, at::device(device).dtype(type));
    } else if (value != value_) {
      tensor_.fill_(value);
    }
    value_ = value;
    return tensor_;
  }

  /// One is added to the tensor, unless its step is skipped.
  void will_increment() noexcept { ++value_; }

  /// How many steps were skipped since the last call. It waits for the device.
  std::int64_t take_skipped() {
    const auto now = tensor_.item<double>();
    return static_cast<std::int64_t>(std::exchange(value_, now) - now);
  }

 private:
  Tensor tensor_;
  double value_ = 0;
};

/// The arguments of one call: parameters of one group, device and dtype.
struct call {
  std::size_t group = 0;
  std::vector<Tensor> parameters{};
  std::vector<Tensor> gradients{};
  std::array<std::vector<Tensor>, 3> moments{};
  std::vector<Tensor> steps{};
  Tensor rate{};
  bool first_step = false;
};

/// The operators walk all their tensors' memory in step. On the CPU they do not check that this
/// pairs the right elements.
inline Tensor laid_out_like(const Tensor& parameter, const Tensor& tensor) {
  const bool alike = tensor.layout() == at::kStrided && !tensor.is_conj() &&
                     tensor.strides() == parameter.strides() &&
                     tensor.sizes() == parameter.sizes() && tensor.dtype() == parameter.dtype() &&
                     tensor.device() == parameter.device() && !tensor.is_neg() &&
                     !tensor._is_zerotensor();
  return alike ? tensor : at::empty_like(parameter).copy_(tensor.to_dense());
}

/// Python's optimisers take a complex number for two reals. LibTorch's Adam squares it instead.
inline Tensor as_real(const Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor.detach()) : tensor;
}

/// Adds a parameter's moment to a call. One that is undefined starts as zeros.
inline void add_moment(std::vector<Tensor>& list, const Tensor& parameter, Tensor& moment) {
  moment = moment.defined() ? laid_out_like(parameter, moment) : at::zeros_like(parameter);
  list.push_back(as_real(moment));
}

/// Whether the operators can update every parameter that has a gradient. They cannot take one that
/// is sparse or has gaps, or one that is listed twice. LibTorch's SGD has a quick way with a sparse
/// gradient, and before 2.14 the fused one leaves most of a 16-bit parameter on the CPU as it was.
inline bool can_fuse(const torch::optim::Optimizer& optimiser, bool sgd) {
  std::vector<const void*> seen;
  for (const auto& group : optimiser.param_groups()) {
    for (const Tensor& each : group.params()) {
      if (!each.grad().defined()) continue;
      if (!(each.is_cpu() || each.is_cuda()) || each.is_conj() || each.layout() != at::kStrided ||
          (sgd && each.grad().layout() != at::kStrided) || !each.is_non_overlapping_and_dense()) {
        return false;
      }
      if (sgd && each.is_cpu() && each.element_size() < 4) return false;
      seen.push_back(each.unsafeGetTensorImpl());
    }
  }
  std::ranges::sort(seen);
  return std::ranges::adjacent_find(seen) == seen.end();
}

/// An optimiser's `State` for a parameter, which is made if there is none.
template <class State>
State& state_for(torch::optim::Optimizer& optimiser, const Tensor& parameter) {
  auto& state = optimiser.state()[parameter.unsafeGetTensorImpl()];
  if (!state) state = std::make_unique<State>();
  return static_cast<State&>(*state);
}

/// LibTorch's optimiser `Stock`, with a step that calls `update` for each group of parameters.
template <class Stock, class Options>
class optimiser : public Stock, public device_optimiser {
 public:
  using Stock::Stock;

  Tensor step(torch::optim::Optimizer::LossClosure closure = nullptr) override {
    Tensor loss;
    if (closure) {
      const at::AutoGradMode enabled(true);
      loss = closure();
    }
    if (fuses()) {
      const parameter_flags stepped = with_gradients(*this);
      launch(stepped, {});
      count(stepped);
    } else {
      for_each(with_gradients(*this), [](std::size_t /*group*/, const Tensor& parameter) {
        if (is_sgd || !parameter.is_complex()) return;
        fail("Adam cannot train a complex parameter while another has gaps or is listed twice. ",
             "Make each contiguous, and list it once");
      });
      settle();
      Stock::step();
    }
    return loss;
  }

  void save(torch::serialize::OutputArchive& archive) const override {
    const_cast<optimiser*>(this)->settle();
    Stock::save(archive);
  }

  void load(torch::serialize::InputArchive& archive) override {
    settle();
    Stock::load(archive);
  }

 private:
  /// Whether this parameter needs a call that starts its state.
  [[nodiscard]] virtual bool starts(const Options& /*options*/, const Tensor& /*parameter*/) {
    return false;
  }
  virtual void add_state(const Options& options, const Tensor& parameter, call& to) = 0;
  /// All the options that `update` reads.
  [[nodiscard]] virtual std::vector<double> constants(const Options& options) const = 0;
  virtual void update(const Options& options, const call& with,
                      const std::optional<Tensor>& skip) = 0;
  virtual void count_step(const Tensor& /*parameter*/) {}
  virtual void uncount_skipped() {}

  static constexpr bool is_sgd = std::same_as<Stock, torch::optim::SGD>;

  [[nodiscard]] bool fuses() const { return can_fuse(*this, is_sgd); }

  [[nodiscard]] const Options& options_of(std::size_t group) const {
    return static_cast<const Options&>(this->param_groups_[group].options());
  }

  /// Calls `visit(group's number, parameter)`.
  template <class Visit>
  void for_each(const parameter_flags& chosen, Visit visit) const {
    auto flag = chosen.begin();
    for (std::size_t group = 0; group != this->param_groups_.size(); ++group) {
      for (const Tensor& parameter : this->param_groups_[group].params()) {
        if (flag == chosen.end()) return;
        if (*flag) visit(group, parameter);
        ++flag;
      }
    }
  }

  [[nodiscard]] bool any_starts(const parameter_flags& stepped) {
    bool any = false;
    for_each(stepped, [&](std::size_t group, const Tensor& parameter) {
      any = any || starts(options_of(group), parameter);
    });
    return any;
  }

  /// The calls, without their gradients.
  auto plan(const parameter_flags& stepped) {
    std::map<std::tuple<std::size_t, int, torch::ScalarType, bool>, call> calls;
    for_each(stepped, [&](std::size_t group, const Tensor& parameter) {
      const Options& options = options_of(group);
      const int device = parameter.is_cpu() ? -1 : static_cast<int>(parameter.get_device());
      const bool first_step = starts(options, parameter);
      call& to = calls[{group, device, parameter.scalar_type(), first_step}];
      if (to.parameters.empty()) {
        to.group = group;
        to.first_step = first_step;
        to.rate = rates_[{group, device}].of(options.lr(), parameter.device(),
                                             parameter.is_cpu() ? at::kDouble : at::kFloat);
      }
      to.parameters.push_back(parameter);
      add_state(options, parameter, to);
    });
    return calls;
  }

  // NOLINTBEGIN(misc-override-with-different-visibility): they are not for users
  bool is_steady() final { return fuses() && !any_starts(with_gradients(*this)); }

  void launch(const parameter_flags& stepped, const Tensor& skip) final {
    const at::NoGradGuard no_grad;
    for (auto& [key, each] : plan(stepped)) {
      for (Tensor& parameter : each.parameters) {
        each.gradients.push_back(as_real(laid_out_like(parameter, parameter.grad())));
        if (parameter.is_complex()) parameter = as_real(parameter);
      }
      update(options_of(each.group), each, skip.defined() ? std::optional(skip) : std::nullopt);
    }
    can_skip_ = can_skip_ || skip.defined();
  }

  void count(const parameter_flags& stepped) final {
    for_each(stepped, [&](std::size_t /*group*/, const Tensor& parameter) {
      count_step(parameter);
      // The operators do not, and a graph that holds the old values must refuse to go backward.
      torch::autograd::impl::bump_version(parameter);
    });
  }

  void refresh(const parameter_flags& stepped, frozen_values& frozen) final {
    if (any_starts(stepped)) return frozen.add(std::nan(""));  // which equals nothing
    const at::NoGradGuard no_grad;
    for (const auto& [key, each] : plan(stepped)) {
      for (const double number : constants(options_of(each.group))) frozen.add(number);
      for (const auto& list : each.moments) {
        for (const Tensor& moment : list) frozen.add(moment);
      }
      for (const Tensor& steps : each.steps) frozen.add(steps);
      frozen.add(each.rate);
    }
  }

  void settle() final {
    if (can_skip_) uncount_skipped();
  }
  // NOLINTEND(misc-override-with-different-visibility)

  std::map<std::pair<std::size_t, int>, device_copy> rates_;  // by group and device
  bool can_skip_ = false;
};

/// Adam or AdamW.
template <class Stock, class Options, class State, bool DecoupledDecay>
class adam : public optimiser<Stock, Options> {
 public:
  using optimiser<Stock, Options>::optimiser;

 private:
  void add_state(const Options& options, const Tensor& parameter, call& to) override {
    auto& state = state_for<State>(*this, parameter);
    add_moment(to.moments[0], parameter, state.exp_avg());
    add_moment(to.moments[1], parameter, state.exp_avg_sq());
    if (options.amsgrad()) add_moment(to.moments[2], parameter, state.max_exp_avg_sq());
    to.steps.push_back(steps_[parameter.unsafeGetTensorImpl()].of(static_cast<double>(state.step()),
                                                                  parameter.device(), at::kFloat));
  }

  [[nodiscard]] std::vector<double> constants(const Options& options) const override {
    const auto [beta1, beta2] = options.betas();
    return {beta1, beta2, options.weight_decay(), options.eps()};
  }

  void update(const Options& options, const call& with,
              const std::optional<Tensor>& skip) override {
    // A plain number would be made into a tensor again for each parameter on the CPU.
    with.rate.is_cpu() ? at::_foreach_add_(with.steps, one_, 1) : at::_foreach_add_(with.steps, 1);
    const auto [beta1, beta2] = options.betas();
    const auto run = [](const auto&... arguments) {
      DecoupledDecay ? at::_fused_adamw_(arguments...) : at::_fused_adam_(arguments...);
    };
    run(with.parameters, with.gradients, with.moments[0], with.moments[1], with.moments[2],
        with.steps, with.rate, beta1, beta2, options.weight_decay(), options.eps(),
        options.amsgrad(), /*maximize=*/false, /*grad_scale=*/std::nullopt, skip);
    if (skip) at::_foreach_sub_(with.steps, std::vector(with.steps.size(), *skip));
  }

  void count_step(const Tensor& parameter) override {
    ++state_for<State>(*this, parameter).step();
    steps_.at(parameter.unsafeGetTensorImpl()).will_increment();
  }

  void uncount_skipped() override {
    for (auto& [parameter, steps] : steps_) {
      const std::int64_t skipped = steps.take_skipped();
      if (const auto found = this->state_.find(parameter); found != this->state_.end()) {
        static_cast<State&>(*found->second).step() -= skipped;
      }
    }
  }

  Tensor one_ = at::ones({}, at::kFloat);
  std::unordered_map<void*, device_copy> steps_;  // by parameter
};

}  // namespace drover::detail::fused
