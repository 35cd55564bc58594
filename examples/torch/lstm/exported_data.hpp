#pragma once

// Fits a user's arrays to a model from --model. Nothing is scaled, so that the best weights serve
// in Python as they are.

#include <cstdint>
#include <string>

#include <torch/torch.h>

#include <drover/exported.hpp>
#include <drover/torch.hpp>

#include "prepare.hpp"
#include "scores.hpp"
#include "sequence_data.hpp"

namespace example {

/// As `prepare`, for samples of any shape.
inline sequence_data checked_as_it_is(sequence_data data, bool classify) {
  const auto x = detail::shape_of(data.x);
  if (data.x.numel() == 0 || x.empty() || x[0] < 5) {
    detail::reject("X has shape ", x, ", too few rows to hold a fifth out; use more data");
  }
  if (data.y.numel() == 0 || data.y.rank() == 0 || data.y.size(0) != x[0]) {
    detail::reject("Y has shape ", detail::shape_of(data.y), ", but needs a row for each of X's ",
                   x[0]);
  }
  detail::require_finite("X", data.x);
  detail::require_finite("Y", data.y);
  if (classify) data.classes = detail::count_classes(data.y);
  if (data.x.rank() == 1) data.x = data.x.reshape({-1, 1});
  data.y = data.y.reshape({data.y.size(0), -1});
  return data;
}

/// An exported model that takes the queue's float32 batches, and gives [samples, outputs].
struct fitted_model {
  fitted_model(const std::string& file, const sequence_data& of,
               const drover::exported_options& options)
      : net(file, options), name(file), data(&of) {}

  torch::Tensor operator()(const torch::Tensor& inputs) {
    return net(inputs.to(net.input_types().front()))
        .reshape({inputs.size(0), -1})
        .to(torch::kFloat32);
  }

  /// Throws now, and not in every trial, if the model does not suit the data. `target` is the shape
  /// of a row of Y, less its sizes of 1.
  void try_out(torch::IntArrayRef target) {
    const torch::NoGradGuard no_grad;
    if (!at::isFloatingType(net.input_types().front())) {
      const auto survives = [](const torch::Tensor& v) {
        return (v == v.floor()) & (v.abs() <= 1 << 24);
      };
      detail::require_all("X", data->x, survives, "this model takes whole numbers, up to 2^24");
    }
    net.eval();
    auto batches = batches_of(*data, split(*data).train, {.batch_size = 3});
    auto epoch = drover::as_torch(batches.epoch(0), torch::kCPU);
    const torch::Tensor row = first_output(std::get<0>(*epoch.begin())).squeeze();
    if (row.dim() > 1 && (data->classes > 0 || (target.size() > 1 && row.sizes() != target))) {
      detail::reject(name, " gives ", row.sizes(), " for each sample, but Y needs ",
                     data->classes > 0 ? "one logit for each class" : c10::str(target));
    }
    const std::int64_t outputs = row.numel();
    if (data->classes > 0 ? outputs < data->classes : outputs != data->y.size(1)) {
      detail::reject(name, " gives ", outputs, " number(s) for each sample, but Y has ",
                     data->classes > 0 ? data->classes : data->y.size(1),
                     data->classes > 0 ? " classes, which need a logit each"
                                       : "; if Y holds labels, add --classify");
    }
  }

  drover::exported_module net;
  std::string name;
  const sequence_data* data;

 private:
  torch::Tensor first_output(const torch::Tensor& inputs) {
    try {
      const torch::Tensor outputs = net(inputs.to(net.input_types().front()));
      if (outputs.dim() > 0 && outputs.size(0) == inputs.size(0)) return outputs[0];
      detail::reject(name, " gives ", outputs.sizes(), " for ", inputs.sizes(),
                     ", but its output needs a row for each sample");
    } catch (const drover::error& e) {
      detail::reject(name, " must take X and give one tensor, but ", e.what());
    }
  }
};

/// What a model scores that ignores its inputs.
inline score unscaled_guess(const sequence_data& data) {
  if (data.classes > 0) return constant_guess(data);
  const torch::Tensor mean = drover::as_torch(data.y)
                                 .slice(0, 0, -split(data).validation.size())
                                 .to(torch::kFloat32)
                                 .mean(0);
  return evaluate(
      data, [&](const torch::Tensor& x) { return mean.expand({x.size(0), -1}); }, torch::kCPU);
}

}  // namespace example
