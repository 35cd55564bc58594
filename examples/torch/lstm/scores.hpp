#pragma once

// How well a model does on the held-out part, and how well one could do with no model.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <torch/torch.h>

#include <drover/stack.hpp>
#include <drover/torch.hpp>

#include "sequence_data.hpp"

namespace example {

struct score {
  std::optional<double> loss;
  double metric = 0;  ///< accuracy, or RMSE in Y's units
};

inline const char* metric_name(const sequence_data& data) {
  return data.classes > 0 ? "val_accuracy" : "val_rmse";
}

inline torch::Tensor loss_of(const sequence_data& data, const torch::Tensor& predicted,
                             const torch::Tensor& targets) {
  return data.classes > 0
             ? torch::cross_entropy_loss(predicted, targets.flatten().to(torch::kInt64))
             : torch::mse_loss(predicted, targets);
}

inline torch::Tensor stacked_loss_of(const sequence_data& data, const torch::Tensor& predicted,
                                     const torch::Tensor& targets) {
  return data.classes > 0
             ? drover::stack::cross_entropy(predicted, targets.flatten().to(torch::kInt64))
             : drover::stack::mse_loss(predicted, targets);
}

using predictor = std::function<torch::Tensor(const torch::Tensor&)>;

/// The score of each member of a stack.
inline std::vector<score> evaluate_stack(const sequence_data& data, const predictor& stack,
                                         torch::Device device) {
  const torch::NoGradGuard no_grad;
  const auto held_out = split(data).validation;
  auto batches = batches_of(data, held_out, {.batch_size = 512});
  const torch::Tensor y_unit = torch::tensor(data.y_scale.stddev, torch::kFloat64).to(device);
  std::vector<score> scores;
  for (const auto& [inputs, targets] : drover::as_torch(batches.epoch(0), device)) {
    const std::vector<torch::Tensor> members = stack(drover::stack::for_all(inputs)).unbind();
    const double share = static_cast<double>(inputs.size(0)) / static_cast<double>(held_out.size());
    scores.resize(members.size(), {.loss = 0});
    for (auto sum = scores.begin(); const torch::Tensor& predicted : members) {
      const torch::Tensor each = data.classes > 0 ? predicted.argmax(1, true).eq(targets)
                                                  : ((predicted - targets) * y_unit).square();
      *sum->loss += share * loss_of(data, predicted, targets).item<double>();
      sum->metric += share * each.mean(torch::kFloat64).item<double>();
      ++sum;
    }
  }
  for (score& each : scores) each.metric = data.classes > 0 ? each.metric : std::sqrt(each.metric);
  return scores;
}

inline score evaluate(const sequence_data& data, const predictor& model, torch::Device device) {
  const auto alone = [&](const torch::Tensor& shared) { return model(shared[0]).unsqueeze(0); };
  return evaluate_stack(data, alone, device).front();
}

/// What a model scores if it ignores its inputs: the mean target, or how common each class is.
inline score constant_guess(const sequence_data& data) {
  torch::Tensor guess = torch::zeros({data.y.size(1)});
  if (data.classes > 0) {
    const torch::Tensor labels = drover::as_torch(data.y).to(torch::kInt64).flatten();
    guess = labels.bincount().to(torch::kFloat32).log();
  }
  const auto constant = [&](const torch::Tensor& x) { return guess.expand({x.size(0), -1}); };
  return evaluate(data, constant, torch::kCPU);
}

/// For a series, the guess that Y stays as it is at the window's last step. With a horizon of 0
/// that is the target itself, so it takes the step before. A guess of one label has no loss.
inline score last_value(const sequence_data& data) {
  const std::int64_t held_out = split(data).validation.size();  // their targets end Y
  const std::int64_t lag = std::max<std::int64_t>(data.horizon, 1);
  const torch::Tensor y = drover::as_torch(data.y).slice(0, -held_out - lag).to(torch::kFloat64);
  const torch::Tensor error = y.slice(0, lag) - y.slice(0, 0, held_out);
  if (data.classes > 0)
    return {.loss = {}, .metric = error.eq(0).mean(torch::kFloat64).item<double>()};
  const torch::Tensor y_unit = torch::tensor(data.y_scale.stddev, torch::kFloat64);
  return {.loss = (error / y_unit).square().mean().item<double>(),
          .metric = std::sqrt(error.square().mean().item<double>())};
}

}  // namespace example
