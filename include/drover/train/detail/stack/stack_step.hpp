#pragma once

// One step of one stack, as a function of a few tensors. So it can run eagerly or as a CUDA graph.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/autograd.h>

#include <drover/kernels/update_job.hpp>
#include <drover/torch/detail/classify.hpp>
#include <drover/train/detail/stack/replay.hpp>
#include <drover/train/detail/step/cuda_graph.hpp>

namespace drover::detail::stacks {

/// The first dimension of each counts the members. A step changes them in place.
struct stack_inputs {
  Tensor state;    ///< their rows of a `home`
  Tensor numbers;  ///< the limit of the gradients' norm, a rule for each run of weights, and the
                   ///< lifted numbers
  Tensor noise;
  std::vector<Tensor> outside;  ///< as in the script; undefined for a weight

  [[nodiscard]] std::vector<Tensor> all() const {
    std::vector<Tensor> list{state, numbers, noise};
    std::ranges::copy_if(outside, std::back_inserter(list), &Tensor::defined);
    return list;
  }

  [[nodiscard]] stack_inputs clone() const {
    stack_inputs copy{state.clone(), numbers.clone(), noise.clone(), outside};
    for (Tensor& each : copy.outside) each = each.defined() ? each.clone() : each;
    return copy;
  }
};

/// An `update_rule`'s numbers, in order.
inline constexpr std::int64_t rule_size = sizeof(kernels::update_rule) / sizeof(double);

/// All that its members agree in, but for the values of the script's shared numbers.
struct stack_form {
  struct weight {
    std::size_t outside;  ///< its number in the script
    std::int64_t offset;
    std::int64_t run;  ///< of weights with one rule
  };

  std::shared_ptr<script> calls;
  std::vector<weight> weights{};  ///< by their offsets
  bool learns = false;
  bool adaptive = false;
  bool clips = false;
};

class stack_step {
 public:
  explicit stack_step(stack_form form) : form_(std::move(form)) {}

  [[nodiscard]] const stack_form& form() const noexcept { return form_; }
  /// Whether the last step gave this weight a gradient.
  [[nodiscard]] bool reached(std::size_t weight) const { return reached_.at(weight); }
  /// The operator that has failed, if any has.
  [[nodiscard]] const c10::FunctionSchema* place() const noexcept { return place_; }

  /// Returns the members' losses or predictions, and leaves in `inputs` what they have become.
  /// `first` is as for `replay`, and `reseed` brings LibTorch's generator back to this step's
  /// start.
  Tensor run(stack_inputs& inputs, std::span<const c10::IValue> first,
             [[maybe_unused]] c10::function_ref<void()> reseed) {
#ifdef DROVER_TORCH_CUDA
    if (graph_ && generation_ != steps::side_stream::of(inputs.state.device()).generation())
      graph_.reset(), eager_steps_ = 0;
    if (graph_) return replay_graph(inputs);
    if (form_.learns && inputs.state.is_cuda() && no_graph_.empty() && ++eager_steps_ > 2)
      return capture(inputs, first, reseed);
#endif
    return compute(inputs, first);
  }

  /// The end of a sentence on how it runs. It is empty until that is settled.
  [[nodiscard]] std::string describe() const {
#ifdef DROVER_TORCH_CUDA
    if (graph_) return ", and is replayed as a CUDA graph";
#endif
    return no_graph_.empty() ? "" : ", with no CUDA graph since " + no_graph_;
  }

 private:
  struct silence : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  };

  Tensor compute(const stack_inputs& in, std::span<const c10::IValue> first) {
    silence quiet;  // vmap and cuDNN warn of slow ways that the user cannot change
    const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
    const auto forget_casts = c10::make_scope_exit([] { at::autocast::clear_cache(); });
    std::vector<Tensor> values = in.outside;
    std::vector<Tensor> leaves;
    for (const stack_form::weight& each : form_.weights) {
      c10::DimVector sizes = form_.calls->outside[each.outside].sizes;
      const Tensor columns =
          in.state.select(1, 0).narrow(1, each.offset, c10::multiply_integers(sizes));
      sizes.insert(sizes.begin(), columns.size(0));
      leaves.push_back(values[each.outside] =
                           columns.view(sizes).detach().requires_grad_(form_.learns));
    }
    const Tensor lifted = in.numbers.slice(1, in.numbers.size(1) - std::ssize(form_.calls->lifted));
    const Tensor result =
        replay(*form_.calls, lifted, first, in.noise).run(std::move(values), place_);
    if (form_.learns)
      update(in, torch::autograd::grad({result}, leaves, {at::ones_like(result)}, false, false,
                                       /*allow_unused=*/true));
    return result.detach();
  }

  /// Neighbouring weights that have one rule are updated together.
  void update(const stack_inputs& in, const std::vector<Tensor>& gradients) {
    const at::NoGradGuard no_grad;
    struct stretch {
      std::int64_t run;
      std::int64_t begin;
      std::int64_t end;
      std::vector<Tensor> slopes{};
    };
    std::vector<stretch> stretches;
    reached_.clear();
    for (const stack_form::weight& each : form_.weights) {
      const Tensor& gradient = gradients[reached_.size()];
      reached_.push_back(gradient.defined());
      if (!gradient.defined()) continue;
      if (stretches.empty() || stretches.back().run != each.run ||
          stretches.back().end != each.offset) {
        stretches.push_back({each.run, each.offset, each.offset});
      }
      stretches.back().end +=
          stretches.back()
              .slopes.emplace_back(gradient.to_dense().reshape({gradient.size(0), -1}))
              .size(1);
    }
    Tensor squares;
    for (stretch& each : stretches) {
      each.slopes = {at::cat(each.slopes, 1)};
      if (!form_.clips) continue;
      const Tensor own = each.slopes[0].square().sum(1, true);
      squares = squares.defined() ? squares + own : own;
    }
    const Tensor scale = squares.defined()
                             ? (in.numbers.narrow(1, 0, 1) / (squares.sqrt() + 1e-6)).clamp_max_(1)
                             : Tensor();
    for (const stretch& each : stretches) {
      follow(in.numbers.narrow(1, 1 + (each.run * rule_size), rule_size).split(1, 1),
             in.state.slice(2, each.begin, each.end).unbind(1),
             scale.defined() ? each.slopes[0].mul_(scale) : each.slopes[0]);
    }
  }

  /// As `update_rule` gives it.
  void follow(const std::vector<Tensor>& rule, const std::vector<Tensor>& state,
              const Tensor& g) const {
    enum : std::uint8_t {
      decay,
      first_keep,
      first_add,
      rate,
      gradient_rate,
      second_keep,
      second_add,
      shrink,
      root_scale,
      eps
    };
    const Tensor& weights = state[0];
    g.addcmul_(rule[decay], weights);
    const Tensor first = state[1].mul_(rule[first_keep]).addcmul_(rule[first_add], g);
    if (form_.adaptive) {
      const Tensor second = state[2].mul_(rule[second_keep]).addcmul_(rule[second_add], g.square());
      weights.mul_(rule[shrink])
          .addcmul_(rule[rate], first / at::addcmul(rule[eps], rule[root_scale], second.sqrt()),
                    -1);
    } else {
      weights.addcmul_(rule[rate], first, -1).addcmul_(rule[gradient_rate], g, -1);
    }
  }

#ifdef DROVER_TORCH_CUDA
  /// The step counts as it ran eagerly. The graph is kept if its first replay gives the same.
  Tensor capture(stack_inputs& inputs, std::span<const c10::IValue> first,
                 c10::function_ref<void()> reseed) {
    steps::side_stream& stream = steps::side_stream::of(inputs.state.device());
    stack_inputs again = inputs.clone();
    fixed_ = inputs.clone();
    Tensor losses;
    stream.run([&] { losses = compute(inputs, first); });
    const auto agree = [](const Tensor& a, const Tensor& b) {
      const Tensor wanted = b.reshape({b.size(0), -1});
      const Tensor largest = wanted.abs().nan_to_num(0, 0).amax(1, true);  // of each member
      return ((a.reshape_as(wanted) - wanted).abs().nan_to_num() <= 2e-3 * largest)
                 .all()
                 .item<bool>() &&
             a.isfinite().equal(b.isfinite());
    };
    try {
      graph_ = std::make_unique<steps::cuda_graph>(inputs.state.device());
      graph_->capture([&] { fixed_losses_ = compute(fixed_, first); });
      generation_ = stream.generation();
      reseed();
      if (!agree(replay_graph(again), losses) ||
          !agree(again.state.select(1, 1), inputs.state.select(1, 1))) {
        no_graph_ = "its replay gave other results";
      }
    } catch (const c10::Error& refusal) {
      if (classify_torch_error(refusal) == fault::device_memory) throw;
      no_graph_ =
          concat(place_ != nullptr ? place_->name() : "its backward pass", " cannot be captured");
    }
    if (!no_graph_.empty()) graph_.reset(), fixed_ = {};
    return losses;
  }

  Tensor replay_graph(stack_inputs& inputs) {
    const std::vector<Tensor> given = inputs.all();
    for (auto from = given.begin(); const Tensor& each : fixed_.all()) each.copy_(*from++);
    graph_->replay();
    inputs = fixed_;
    return fixed_losses_.clone();
  }

  std::unique_ptr<steps::cuda_graph> graph_;
  stack_inputs fixed_;
  Tensor fixed_losses_;
  std::uint64_t generation_ = 0;
  int eager_steps_ = 0;
#endif

  stack_form form_;
  std::vector<bool> reached_;
  const c10::FunctionSchema* place_ = nullptr;
  std::string no_graph_;
};

}  // namespace drover::detail::stacks
