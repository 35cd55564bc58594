#pragma once

// The file that --save writes: a model's weights, and all that its inputs and outputs need.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <drover/arena.hpp>
#include <drover/torch.hpp>

#include "../command_line.hpp"
#include "network.hpp"
#include "prepare.hpp"
#include "sequence_data.hpp"

namespace example {

/// `y_rank` is that of Y as the user saved it.
inline void save_model(const std::string& path, const std::filesystem::path& weights,
                       const config& settings, const sequence_data& data, std::size_t y_rank) {
  drover::tensor_dict tensors = drover::read_state_dict(weights);
  tensors["x_mean"] = torch::tensor(data.x_scale.mean, torch::kFloat64);
  tensors["x_stddev"] = torch::tensor(data.x_scale.stddev, torch::kFloat64);
  tensors["y_mean"] = torch::tensor(data.y_scale.mean, torch::kFloat64);
  tensors["y_stddev"] = torch::tensor(data.y_scale.stddev, torch::kFloat64);
  drover::save_state_dict(
      path, tensors,
      {{"cell", settings.cell},
       {"hidden", std::to_string(settings.hidden)},
       {"layers", std::to_string(settings.layers)},
       {"steps", std::to_string(data.window > 0 ? data.window : data.x.size(1))},
       {"window", std::to_string(data.window)},
       {"horizon", std::to_string(data.horizon)},
       {"classes", std::to_string(data.classes)},
       {"y_rank", std::to_string(y_rank)}});
}

/// Reads such a file. Older ones have only `hidden` and `layers` as metadata, so it takes from the
/// tensors whatever they show.
class saved_model {
 public:
  explicit saved_model(const std::string& path)
      : path_(path), file_(drover::arena().load_all(path)) {
    config settings{.hidden = tensor("head.weight", 2).size(1),
                    .layers = 1,
                    .learning_rate = 0,
                    .cell = file_.tensors.contains("gru.weight_ih_l0") ? "gru" : "lstm"};
    while (
        file_.tensors.contains(settings.cell + ".weight_ih_l" + std::to_string(settings.layers))) {
      ++settings.layers;
    }
    features = tensor(settings.cell + ".weight_ih_l0", 2).size(1);
    const std::int64_t outputs = tensor("head.weight", 2).size(0);
    x_scale.mean = detail::to_vector(scale("x_mean"));
    x_scale.stddev = detail::to_vector(scale("x_stddev"));
    y_mean_ = scale("y_mean");
    y_stddev_ = scale("y_stddev");
    classifies = number("classes") > 0 || outputs != y_mean_.numel();  // labels have one scale
    steps = number("steps");
    window = number("window");
    horizon = number("horizon");
    flat_ = number("y_rank") == 1;

    drover::tensor_dict weights;
    for (const auto& [name, values] : file_.tensors) {
      if (name.find('.') != std::string::npos) weights[name] = drover::as_torch(values);
    }
    drover::load_state_dict(net_.emplace(settings, features, outputs), weights);
  }

  /// Labels, or values in Y's units, for a batch of standardised inputs.
  torch::Tensor operator()(const torch::Tensor& inputs) {
    const torch::NoGradGuard no_grad;
    const torch::Tensor outputs = (*net_)(inputs);
    if (!outputs.isfinite().all().item<bool>()) {
      detail::reject("X is so far from the data that ", path_, " was trained on that a prediction ",
                     "overflows; check X's units");
    }
    if (classifies) return outputs.argmax(1);
    const torch::Tensor values = (outputs.to(torch::kFloat64) * y_stddev_) + y_mean_;
    return flat_ ? values.squeeze(1) : values;
  }

  std::int64_t features = 0;
  bool classifies = false;
  drover::normalize x_scale{.field = 0};
  std::optional<int> steps;   ///< of the samples that it was trained on
  std::optional<int> window;  ///< zero if it was trained on samples that were already cut
  std::optional<int> horizon;

 private:
  [[nodiscard]] torch::Tensor tensor(const std::string& name, std::size_t rank) const {
    const auto found = file_.tensors.find(name);
    if (found == file_.tensors.end() || found->second.rank() != rank ||
        found->second.numel() == 0) {
      detail::reject(path_, " is not a model from --save: it lacks a proper ", name,
                     ". To get one from a run's folder, repeat that run's command with --dir ",
                     "FOLDER --save FILE");
    }
    return drover::as_torch(found->second);
  }

  [[nodiscard]] torch::Tensor scale(const std::string& name) const {
    return tensor(name, 1).to(torch::kFloat64);
  }

  [[nodiscard]] std::optional<int> number(const std::string& name) const {
    const auto found = file_.metadata.find(name);
    if (found == file_.metadata.end()) return std::nullopt;
    return whole_number("the " + name + " in " + path_, found->second, 0);
  }

  std::string path_;
  drover::tensor_bundle file_;
  std::optional<network> net_;
  torch::Tensor y_mean_;
  torch::Tensor y_stddev_;
  bool flat_ = false;
};

}  // namespace example
