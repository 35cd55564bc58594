#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/stack.hpp>

namespace example {

struct config {
  std::int64_t hidden;
  std::int64_t layers;
  double learning_rate;
  std::string cell;  ///< "lstm" or "gru", which is also the layer's name among the weights

  [[nodiscard]] auto shape() const { return std::tuple(hidden, layers, cell); }
};

/// A folder knows its sweep by the config's fields, and one that has only LSTMs records no cell.
struct lstm_config {
  std::int64_t hidden;
  std::int64_t layers;
  double learning_rate;

  [[nodiscard]] auto shape() const { return std::tuple(hidden, layers); }
};

inline config in_full(const config& c) { return c; }
inline config in_full(const lstm_config& c) {
  return {c.hidden, c.layers, c.learning_rate, "lstm"};
}

/// Recurrent layers, and a linear one on their last step.
template <class LSTM, class GRU, class Linear>
class network_of : public torch::nn::Module {
 public:
  /// The layers of a stack are also given its `members`.
  network_of(const config& c, std::int64_t features, std::int64_t outputs, auto&... members)
      : last_step_(c.cell == "gru"
                       ? add<GRU>(c, torch::nn::GRUOptions(features, c.hidden), members...)
                       : add<LSTM>(c, torch::nn::LSTMOptions(features, c.hidden), members...)),
        head_(register_module("head", Linear(members..., c.hidden, outputs))) {}

  torch::Tensor operator()(const torch::Tensor& inputs) { return head_(last_step_(inputs)); }

 private:
  using function = std::function<torch::Tensor(const torch::Tensor&)>;

  template <class Layer, class Options>
  function add(const config& c, Options options, auto&... members) {
    Layer layer =
        register_module(c.cell, Layer(members..., options.num_layers(c.layers).batch_first(true)));
    return [layer](const torch::Tensor& inputs) mutable { return layer->last_step(inputs); };
  }

  function last_step_;
  Linear head_;
};

using network = network_of<drover::nn::LSTM, drover::nn::GRU, torch::nn::Linear>;
using stacked_network = network_of<drover::stack::LSTM, drover::stack::GRU, drover::stack::Linear>;

}  // namespace example
