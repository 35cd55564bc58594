#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <drover/train/learner.hpp>

namespace drover {
namespace detail::fits {

inline criterion loss_called(const std::string& name) {
  using enum target_kind;
  using tensor = const torch::Tensor&;
  if (name == "mse")
    return {[](tensor out, tensor y) { return torch::mse_loss(out, y); }, numbers, name};
  if (name == "mae")
    return {[](tensor out, tensor y) { return torch::l1_loss(out, y); }, numbers, name};
  if (name == "huber")
    return {[](tensor out, tensor y) { return torch::huber_loss(out, y); }, numbers, name};
  if (name == "binary_cross_entropy") {
    return {[](tensor out, tensor y) { return torch::binary_cross_entropy_with_logits(out, y); },
            probabilities, name};
  }
  return {[](tensor out, tensor y) {
            if (out.size(1) > 1) return torch::cross_entropy_loss(out, y);
            return torch::binary_cross_entropy_with_logits(out.squeeze(1), y.to(torch::kFloat32));
          },
          classes, name};
}

criterion usual_loss(const std::string& name) {
  criterion made = loss_called(name);
  made.is_usual = true;
  return made;
}

forward_function forward_of(torch::nn::SequentialImpl* model) {
  return [model](torch::TensorList x) {
    if (x.size() > 3)
      fail("a Sequential takes up to three inputs here. Write a module of your own");
    if (x.size() == 3) return model->forward(x[0], x[1], x[2]);
    return x.size() == 2 ? model->forward(x[0], x[1]) : model->forward(x[0]);
  };
}

}  // namespace detail::fits

criterion loss::quantile(const std::vector<double>& levels) {
  if (levels.empty() || !std::ranges::all_of(levels, [](double q) { return q > 0 && q < 1; })) {
    detail::fail("a quantile loss needs levels between 0 and 1, such as {0.1, 0.5, 0.9}");
  }
  const auto pinball = [levels](const torch::Tensor& outputs, const torch::Tensor& targets) {
    const torch::Tensor excess = outputs - targets.unsqueeze(-1);
    torch::Tensor total = excess.relu().mean();
    for (std::int64_t i = 0; const double level : levels) {
      total =
          total - (excess.select(-1, i++).mean() * (level / static_cast<double>(levels.size())));
    }
    return total;
  };
  criterion made(pinball, target_kind::numbers, c10::str("quantile ", c10::ArrayRef(levels)));
  made.quantiles = levels;
  made.is_usual = true;
  return made;
}

}  // namespace drover
