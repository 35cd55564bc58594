#pragma once

// The two functions that build a model for drover::fit: a recurrent one, and one from Python.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <drover/exported.hpp>
#include <drover/fit.hpp>
#include <drover/nn.hpp>

#include "data.hpp"

namespace example {

/// What all of a run's models share. A run's folder refuses to go on with other values.
struct recipe {
  std::int64_t least_classes = 0;  ///< zero for regression
  int epochs = 1;
  int patience = 0;
  bool scale = true;
  bool fine_tune = false;
  drover::step_options step{};
  std::map<std::string, drover::shared_tensor> files{};  ///< the bytes of each --model

  template <class Model>
  [[nodiscard]] drover::learner teach(const Model& model, double rate) const {
    return {model,
            least_classes > 0 ? drover::loss::cross_entropy : drover::loss::mse,
            {.lr = rate, .epochs = epochs, .patience = patience, .step = step, .scale = scale}};
  }
};

struct recurrent_config {
  std::int64_t hidden = 0;
  std::int64_t layers = 1;
  double learning_rate = 0;
  std::string cell = "lstm";  ///< or "gru"; it is also the layer's name among the weights
};

/// Recurrent layers, and a linear one on their last step.
template <class Layer, class Options>
struct network : torch::nn::Module {
  network(const recurrent_config& c, std::int64_t features, std::int64_t outputs)
      : cells(register_module(
            c.cell, Layer(Options(features, c.hidden).num_layers(c.layers).batch_first(true)))),
        head(register_module("head", torch::nn::Linear(c.hidden, outputs))) {}

  torch::Tensor forward(const torch::Tensor& x) { return head(cells->last_step(x)); }

  Layer cells;
  torch::nn::Linear head;
};

inline drover::learner make_recurrent(const recurrent_config& c, const drover::fit_context& data,
                                      const recipe& how) {
  const std::int64_t features = data.inputs.front().back();
  const std::int64_t outputs = how.least_classes > 0 ? std::max(data.classes, how.least_classes)
                                                     : c10::multiply_integers(data.target);
  using gru = network<drover::nn::GRU, torch::nn::GRUOptions>;
  using lstm = network<drover::nn::LSTM, torch::nn::LSTMOptions>;
  return c.cell == "gru" ? how.teach(std::make_shared<gru>(c, features, outputs), c.learning_rate)
                         : how.teach(std::make_shared<lstm>(c, features, outputs), c.learning_rate);
}

struct exported_config {
  std::string model{};  ///< a file's name, and then any settings of its architecture
  double learning_rate = 0;
  std::optional<double> dropout{};
};

inline drover::shared_tensor bytes_of(const std::string& file) {
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(file));
  return drover::to_shared(drover::arena(), torch::from_file(file, false, size, torch::kUInt8));
}

/// The file is opened from its bytes, so it may change during a run, and a saved model can hold it.
inline drover::learner make_exported(const exported_config& c, const drover::fit_context& data,
                                     const recipe& how) {
  const auto file = std::ranges::find_if(
      how.files, [&](const auto& each) { return (c.model + ' ').starts_with(each.first + ' '); });
  if (file == how.files.end()) reject("this run has no --model for ", c.model);
  const auto bytes = file->second.values<std::uint8_t>();
  const auto close = [](std::FILE* open) { static_cast<void>(std::fclose(open)); };
  const std::unique_ptr<std::FILE, decltype(close)> copy(
      ::fdopen(::memfd_create("model", MFD_CLOEXEC), "w"));
  if (!copy || std::fwrite(bytes.data(), bytes.size(), 1, copy.get()) != 1 ||
      std::fflush(copy.get()) != 0) {
    reject("there is no memory for a copy of ", c.model);
  }
  // Whether to trust it was settled before the run.
  const auto net = std::make_shared<drover::exported_module>(
      c10::str("/proc/self/fd/", ::fileno(copy.get())),
      drover::exported_options{.draw = how.fine_tune ? 0 : data.draw,
                               .trust_eval = true,
                               .trust_gradients = true,
                               .architecture = c.model.substr(file->first.size())});
  if (c.dropout) net->set_dropout(*c.dropout);
  return how.teach(net, c.learning_rate);
}

}  // namespace example
