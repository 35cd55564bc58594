#pragma once

// Runs a new model on a few samples, to learn how it takes its inputs and what it gives.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/autograd.h>
#include <torch/types.h>

#include <drover/train/detail/fit/member.hpp>

namespace drover::detail::fits {

/// What a model takes and gives.
struct trial_run {
  std::vector<Tensor> inputs;  ///< of the types that it took; the floating ones need gradients
  Tensor outputs;
};

/// Integers go as they are if the model takes them so, and otherwise as float32.
inline std::vector<torch::Dtype> types_to_try(const Tensor& input) {
  if (input.is_floating_point()) return {torch::kFloat32};
  if (input.element_size() > 1) return {torch::kInt64, torch::kFloat32};
  return {input.scalar_type(), torch::kInt64, torch::kFloat32};
}

/// Throws `error`, with the first failure, unless it takes them in some types.
inline trial_run try_out(const learner& model, std::vector<Tensor> given) {
  const std::int64_t window = model.options.window;
  given[0] = last_steps(given[0], window);
  std::vector<std::vector<torch::Dtype>> choices;
  std::size_t ways = 1;
  for (const Tensor& each : given) {
    const bool stated = model.input_types.size() == given.size();
    choices.push_back(stated ? std::vector{model.input_types[choices.size()]} : types_to_try(each));
    ways *= choices.back().size();
  }
  const std::vector<Tensor> weights = model.model->parameters();
  if (weights.empty())
    fail("the model has no parameters. Register its layers with register_module");
  model.model->eval();
  std::string failure;
  for (std::size_t way = 0; way != ways; ++way) {
    trial_run run;
    std::vector<Tensor> copies;  // which the model may change in place
    for (std::size_t f = 0, rest = way; f != given.size(); rest /= choices[f++].size()) {
      const Tensor input = given[f].to(choices[f][rest % choices[f].size()]).detach();
      run.inputs.push_back(input.set_requires_grad(input.is_floating_point()));
      copies.push_back(input.clone());
    }
    try {
      run.outputs = model.forward(copies);
    } catch (const c10::Error& e) {
      if (way == 0) failure = e.what_without_backtrace();
      continue;
    } catch (const error& e) {
      if (way == 0) failure = e.what();
      continue;
    }
    if (run.outputs.dim() > 0 && run.outputs.size(0) == given[0].size(0)) return run;
    fail("the model gives ", shape_text(run.outputs.sizes()), " for a batch of ", given[0].size(0),
         ", but needs to give a row for each sample");
  }
  fail("the model cannot take a batch whose first input is ", shape_text(given[0].sizes()),
       window > 0 ? ", as training_options::window has cut it: " : ": ", failure);
}

/// By feature: whether the outputs are a smooth function of it. They are not of a code that picks
/// an embedding. A gradient of NaN passes through weights of zero and saturated units.
inline std::vector<double> has_slope(const trial_run& run, std::size_t input, int feature_dim) {
  const Tensor& x = run.inputs[input];
  Tensor slope;
  if (run.outputs.requires_grad()) {
    slope = torch::autograd::grad({run.outputs}, {x}, {torch::full_like(run.outputs, NAN)},
                                  /*retain_graph=*/true, false, /*allow_unused=*/true)[0];
  }
  const Tensor reached = slope.defined() ? slope != 0 : torch::zeros_like(x, torch::kBool);
  return values_of(feature_dim < 0 ? reached.any()
                                   : reached.transpose(0, feature_dim + 1).flatten(1).any(1));
}

/// How the models of one config meet the data.
class data_fit {
 public:
  /// The model must be on the CPU. Throws `error` if it does not suit the data.
  data_fit(const learner& model, const any_source& source, const folds::plan& plan) : plan_(&plan) {
    constexpr std::int64_t few = 5;
    const auto queue = make_pipeline(recipe(source, {.batch_size = few, .threads = 0}), false);
    auto batches = batches_of(queue, 0, torch::kCPU);
    std::vector<Tensor> given = *batches.begin();
    given.pop_back();
    const trial_run run = try_out(model, std::move(given));
    form_.window = model.options.window;
    for (std::size_t f = 0; f != run.inputs.size(); ++f) {
      const bool scaled =
          model.options.scale && run.inputs[f].is_floating_point() && !plan.padded[f];
      form_.inputs.push_back(
          {{to_dtype(run.inputs[f].scalar_type())}, plan.feature_dims[f], scaled});
      std::vector<bool>& codes = codes_.emplace_back(plan.measured.whole[f]);
      if (!scaled || std::ranges::count(codes, true) == 0) continue;
      const std::vector<double> smooth = has_slope(run, f, plan.feature_dims[f]);
      for (std::size_t c = 0; c != codes.size(); ++c) {
        codes[c] = codes[c] && smooth.size() == codes.size() && smooth[c] == 0;
      }
    }
    form_.target = form_for(model.loss, run.outputs.sizes().slice(1).vec(),
                            source.fields.back().sample_shape, plan.labels);
    form_.target.integers =
        model.loss.targets == target_kind::as_given &&
        c10::isIntegralType(to_scalar_type(source.fields.back().type), /*includeBool=*/false);
    form_.target.feature_dim = plan.feature_dims.back();
    form_.target.scaled = model.options.scale && model.loss.targets == target_kind::numbers;
    if (model.loss.targets == target_kind::probabilities && form_.target.labels.empty()) {
      const Tensor targets = as_torch(plan.targets);
      if ((targets.clamp(0, 1) != targets).any().item<bool>()) {
        fail(
            "this loss needs two classes, or targets from 0 to 1. For more classes, use "
            "cross_entropy");
      }
    }
  }

  [[nodiscard]] const member_form& form() const noexcept { return form_; }

  /// Those of one training part. Codes stay as they are.
  [[nodiscard]] std::vector<scale> scales(std::size_t part) const {
    std::vector<scale> all = plan_->measured.scales[part];
    for (std::size_t f = 0; f != codes_.size(); ++f) {
      for (std::size_t c = 0; c != codes_[f].size(); ++c) {
        if (codes_[f][c]) all[f].mean[c] = 0, all[f].stddev[c] = 1;
      }
    }
    return all;
  }

 private:
  const folds::plan* plan_;
  member_form form_;
  std::vector<std::vector<bool>> codes_;  // by input and feature
};

}  // namespace drover::detail::fits
