#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/types.h>

#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/options.hpp>
#include <drover/torch/detail/linkage.hpp>
#include <drover/train/step_options.hpp>

namespace drover {

/// What a loss is given as its targets, and so what a model's outputs mean.
enum class target_kind : std::uint8_t {
  as_given,       ///< float32 or int64, unscaled; the outputs are the predictions
  numbers,        ///< scaled; the outputs have their shape, and are scaled back
  classes,        ///< int64 [samples], from 0; the outputs are [samples, classes] logits
  probabilities,  ///< from 0 to 1; the outputs are logits of their shape
};

/// A loss, and the kind of targets that it takes. Those of `drover::loss` are ready-made.
struct criterion {
  /// `function(outputs, targets)` gives the mean over a batch.
  template <std::invocable<const torch::Tensor&, const torch::Tensor&> Function>
  explicit(false) criterion(Function function, target_kind kind = target_kind::as_given,
                            std::string called = "your own")
      : compute(std::move(function)), targets(kind), name(std::move(called)) {}

  /// The function.
  std::function<torch::Tensor(const torch::Tensor&, const torch::Tensor&)> compute;
  /// What it is given as its second argument.
  target_kind targets;
  /// Losses of different names cannot be compared.
  std::string name;
  /// If there are any, the outputs have a further, last dimension with a place for each.
  std::vector<double> quantiles;
  /// @private
  bool is_usual = false;
};

namespace detail::fits {
DROVER_TORCH_RUNTIME criterion usual_loss(const std::string& name);
}

/// The usual losses.
namespace loss {
/// The mean of the squared errors.
inline const criterion mse = detail::fits::usual_loss("mse");
/// The mean of the absolute errors.
inline const criterion mae = detail::fits::usual_loss("mae");
/// Squared up to one standard deviation of the targets, and linear beyond.
inline const criterion huber = detail::fits::usual_loss("huber");
/// For labels, which may be any whole numbers. With two classes the model may give one logit.
inline const criterion cross_entropy = detail::fits::usual_loss("cross_entropy");
/// For two classes, or for several labels at once, each from 0 to 1.
inline const criterion binary_cross_entropy = detail::fits::usual_loss("binary_cross_entropy");
/// The pinball loss. The model gives these quantiles of each target, as its last dimension. Throws
/// `error` unless each is between 0 and 1.
DROVER_TORCH_RUNTIME criterion quantile(const std::vector<double>& levels);
}  // namespace loss

/// Which optimiser `fit` uses.
enum class optimiser_kind : std::uint8_t {
  adamw,  ///< Adam, with its weight decay apart from the gradient
  adam,   ///< Adam, with its weight decay in the gradient
  sgd,    ///< gradient descent with a momentum of 0.9
};

/// How `fit` changes the learning rate.
enum class schedule_kind : std::uint8_t {
  constant,   ///< not at all
  cosine,     ///< down to a hundredth at the last epoch
  one_cycle,  ///< up from a hundredth in the first tenth of the epochs, and then as `cosine`
  plateau,    ///< by half after each three epochs with no new best
};

/// How `fit` trains a model. Any of these may depend on the config.
struct training_options {
  /// The learning rate.
  double lr = 1e-3;
  /// The most passes over the data.
  int epochs = 20;
  /// A fold stops after this many epochs with no new best. Zero never does.
  int patience = 0;
  /// Zero is a fiftieth of the training part, from 8 to 256.
  std::int64_t batch_size = 0;
  /// The optimiser.
  optimiser_kind optimiser = optimiser_kind::adamw;
  /// Its weight decay.
  double weight_decay = 0;
  /// How the rate changes.
  schedule_kind schedule = schedule_kind::constant;
  /// Clipping, accumulation, precision and CUDA graphs.
  step_options step{};
  /// The model sees only this many of the last steps of its first input. Zero is all of them.
  std::int64_t window = 0;
  /// Whether inputs and numeric targets are standardised.
  bool scale = true;
  /// A trial saves after the first epoch that ends this long after its last save, and within an
  /// epoch after twice as long. It waits longer if saving would take a twentieth of its time.
  seconds save_every{2};
};

/// A metric of your own. It takes all of a fold's predictions and targets, as float64 in the data's
/// units. For classes they are [samples, classes] probabilities and int64 positions among those.
/// Quantiles have a last dimension for their levels, and the targets then have one of size 1.
using metric_function = std::function<double(const torch::Tensor&, const torch::Tensor&)>;

/// What `fit` tells the function that builds a model, if that takes it after the config.
struct fit_context {
  /// The shape of each input in one sample.
  std::vector<shape> inputs{};
  /// The shape of one sample's target.
  shape target{};
  /// How many different targets there are, if they are single whole numbers, and otherwise 0.
  std::int64_t classes = 0;
  /// Counts a config's models from 0, over its folds and repeats.
  int draw = 0;
};

namespace detail::fits {

using forward_function = std::function<torch::Tensor(torch::TensorList)>;

template <class Model>
auto shared_module(Model model) {
  if constexpr (std::derived_from<Model, torch::nn::Module>) {
    return std::make_shared<Model>(std::move(model));
  } else if constexpr (requires { model.ptr(); }) {
    return model.ptr();
  } else {
    return model;
  }
}

inline constexpr std::size_t most_inputs = 8;

template <class Module, std::size_t... I>
torch::Tensor call_forward(Module& model, torch::TensorList inputs,
                           std::index_sequence<I...> /*count*/) {
  if constexpr (requires {
                  { model.forward(inputs[I]...) } -> std::convertible_to<torch::Tensor>;
                }) {
    if (inputs.size() == sizeof...(I)) return model.forward(inputs[I]...);
  }
  if constexpr (sizeof...(I) < most_inputs) {
    return call_forward(model, inputs, std::make_index_sequence<sizeof...(I) + 1>{});
  } else {
    fail("the data has ", inputs.size(), " input(s), but the model has no forward that takes as ",
         "many tensors and returns one");
  }
}

template <class Module>
forward_function forward_of(Module* model) {
  return [model](torch::TensorList inputs) {
    if constexpr (requires { model->forward_all(inputs); }) {
      const std::vector<torch::Tensor> outputs = model->forward_all(inputs);
      if (outputs.size() != 1)
        fail("the model gives ", outputs.size(), " outputs, and fit needs one");
      return outputs.front();
    } else {
      return call_forward(*model, inputs, std::make_index_sequence<1>{});
    }
  };
}

DROVER_TORCH_RUNTIME forward_function forward_of(torch::nn::SequentialImpl* model);

}  // namespace detail::fits

/// One model, and how to train it: `return {net, drover::loss::mse, {.lr = c.lr}};`
struct learner {
  /// `net` is a module, its holder or a shared pointer to it. Its `forward` takes a tensor for each
  /// input, and returns one. `own_metrics` are reported under their names, and may rank the
  /// configs.
  template <class Model>
  learner(Model net, criterion how_wrong, const training_options& how = {},
          std::map<std::string, metric_function> own_metrics = {})
      : loss(std::move(how_wrong)), options(how), metrics(std::move(own_metrics)) {
    auto shared = detail::fits::shared_module(std::move(net));
    if constexpr (requires { shared->input_types(); }) input_types = shared->input_types();
    forward = detail::fits::forward_of(shared.get());
    model = std::move(shared);
  }

  /// The module.
  std::shared_ptr<torch::nn::Module> model;
  /// Calls it.
  std::function<torch::Tensor(torch::TensorList)> forward;
  /// The dtypes that it takes. If there are none, `fit` finds them by trying.
  std::vector<torch::Dtype> input_types;
  /// What it learns to reduce.
  criterion loss;
  /// How it is trained.
  training_options options;
  /// Your own, by name.
  std::map<std::string, metric_function> metrics;
};

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/train/impl/learner.ipp>
#endif
