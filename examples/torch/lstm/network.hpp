#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <torch/torch.h>

#include <drover/nn.hpp>

namespace example {

struct config {
  std::int64_t hidden;
  std::int64_t layers;
  double learning_rate;
  std::string cell;  ///< "lstm" or "gru", which is also the layer's name among the weights
};

/// A folder knows its sweep by the config's fields, and one that has only LSTMs records no cell.
struct lstm_config {
  std::int64_t hidden;
  std::int64_t layers;
  double learning_rate;
};

inline config in_full(const config& c) { return c; }
inline config in_full(const lstm_config& c) {
  return {c.hidden, c.layers, c.learning_rate, "lstm"};
}

/// Recurrent layers, and a linear one on their last step.
class network : public torch::nn::Module {
 public:
  network(const config& c, std::int64_t features, std::int64_t outputs)
      : last_step_(c.cell == "gru"
                       ? add<drover::nn::GRU>(c, torch::nn::GRUOptions(features, c.hidden))
                       : add<drover::nn::LSTM>(c, torch::nn::LSTMOptions(features, c.hidden))),
        head_(register_module("head", torch::nn::Linear(c.hidden, outputs))) {}

  torch::Tensor operator()(const torch::Tensor& inputs) { return head_(last_step_(inputs)); }

 private:
  using function = std::function<torch::Tensor(const torch::Tensor&)>;

  template <class Layer, class Options>
  function add(const config& c, Options options) {
    const auto layer =
        register_module(c.cell, Layer(options.num_layers(c.layers).batch_first(true)));
    return [layer](const torch::Tensor& inputs) { return layer->last_step(inputs); };
  }

  function last_step_;
  torch::nn::Linear head_;
};

}  // namespace example
