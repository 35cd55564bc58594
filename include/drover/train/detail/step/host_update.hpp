#pragma once

// The update that follows a compiled step, on drover's kernels. It keeps its state where LibTorch's
// optimisers do, so that the two can take turns.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <typeinfo>
#include <utility>
#include <vector>

#include <drover/kernels/float_mode.hpp>
#include <drover/kernels/forms.hpp>
#include <drover/os/error.hpp>
#include <drover/train/detail/optim/update_rule.hpp>
#include <drover/train/optimisers.hpp>

namespace drover::detail::steps {

class host_update {
 public:
  /// Clips the gradients to `limit`, unless that is 0, and steps. Returns false, with nothing done,
  /// for an optimiser or a weight that it does not know.
  bool operator()(torch::optim::Optimizer& optimiser, double limit) {
    namespace stock = torch::optim;
    const std::type_info& type = typeid(optimiser);
    if (type == typeid(optim::Adam) || type == typeid(stock::Adam)) {
      return step<stock::AdamOptions, stock::AdamParamState>(optimiser, limit);
    }
    if (type == typeid(optim::AdamW) || type == typeid(stock::AdamW)) {
      return step<stock::AdamWOptions, stock::AdamWParamState>(optimiser, limit);
    }
    return (type == typeid(optim::SGD) || type == typeid(stock::SGD)) &&
           step<stock::SGDOptions, stock::SGDParamState>(optimiser, limit);
  }

 private:
  struct learner {
    const at::Tensor* weight;
    const torch::optim::OptimizerOptions* options;
    float* gradient;
  };

  static float* floats_of(const at::Tensor& tensor) {
    return static_cast<float*>(tensor.mutable_data_ptr());
  }

  static bool is_plain(const at::Tensor& tensor) {
    return tensor.is_cpu() && tensor.layout() == at::kStrided &&
           tensor.scalar_type() == at::kFloat && tensor.is_contiguous();
  }

  /// One that is missing starts as zeros.
  static float* moment(at::Tensor& kept, const at::Tensor& weight) {
    if (!kept.defined()) kept = at::zeros_like(weight);
    if (kept.sizes() != weight.sizes()) {
      fail("a weight has the shape ", c10::str(weight.sizes()), ", but its optimiser's state has ",
           c10::str(kept.sizes()), ". Make a new optimiser after resizing a weight");
    }
    if (!is_plain(kept)) kept = kept.to(at::kFloat).contiguous();
    return floats_of(kept);
  }

  template <class Options>
  bool gather(torch::optim::Optimizer& optimiser) {
    learners_.clear();
    for (const auto& group : optimiser.param_groups()) {
      if constexpr (requires(Options options) { options.amsgrad(); }) {
        if (static_cast<const Options&>(group.options()).amsgrad()) return false;
      }
      for (const at::Tensor& weight : group.params()) {
        const at::Tensor& gradient = weight.grad();
        if (!gradient.defined()) continue;
        if (!is_plain(weight) || !is_plain(gradient) || gradient.numel() != weight.numel())
          return false;
        float* const values = floats_of(gradient);
        if (std::ranges::count(learners_, values, &learner::gradient) > 0) return false;
        learners_.push_back({&weight, &group.options(), values});
      }
    }
    return true;
  }

  void clip(double limit) const {
    double squares = 0;
    for (const learner& each : learners_)
      squares += form_->squares(each.gradient, each.weight->numel());
    const double factor = limit / (std::sqrt(squares) + 1e-6);
    if (factor >= 1) return;
    for (const learner& each : learners_)
      form_->scale(each.gradient, each.weight->numel(), static_cast<float>(factor));
  }

  template <class Options, class State>
  bool step(torch::optim::Optimizer& optimiser, double limit) {
    if (!gather<Options>(optimiser)) return false;
    const kernels::float_mode mode;
    if (limit > 0) clip(limit);
    kernels::update_rule rule;
    std::pair<const void*, std::int64_t> rule_is_for;
    for (const learner& each : learners_) {
      const at::Tensor& weight = *each.weight;
      const auto& options = static_cast<const Options&>(*each.options);
      kernels::update_job job{
          .count = weight.numel(), .weights = floats_of(weight), .gradients = each.gradient};
      std::int64_t number = 1;
      if constexpr (requires { options.betas(); }) {
        auto& state = fused::state_for<State>(optimiser, weight);
        number = ++state.step();
        job.first = moment(state.exp_avg(), weight);
        job.second = moment(state.exp_avg_sq(), weight);
      } else if (options.momentum() != 0) {
        at::Tensor& momentum = fused::state_for<State>(optimiser, weight).momentum_buffer();
        number = momentum.defined() ? 2 : 1;
        job.first = moment(momentum, weight);
      } else {
        unkept_.assign(static_cast<std::size_t>(job.count), 0);
        job.first = unkept_.data();
      }
      if (const std::pair<const void*, std::int64_t> now{&options, number};
          std::exchange(rule_is_for, now) != now) {
        rule = rule_of(options, number);
      }
      form_->update(rule, job);
      weight.unsafeGetTensorImpl()->bump_version();
    }
    return true;
  }

  const kernels::update_form* form_ = kernels::fastest_update_form();
  std::vector<learner> learners_;
  std::vector<float> unkept_;
};

}  // namespace drover::detail::steps
