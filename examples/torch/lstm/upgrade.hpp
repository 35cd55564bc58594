#pragma once

// The migration of the folders and the models that this program wrote before it used drover::fit.

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string>

#include <drover/fit.hpp>

#include "arguments.hpp"
#include "data.hpp"
#include "models.hpp"

namespace example {

/// Those models go on with the held-out samples, the scaling and the outputs that they had.
inline void train_as_before(const arguments& args, const arrays& data, recipe& how,
                            drover::validation_options& validation) {
  if (args.folds > 1 || !args.split.empty())
    reject(args.dir, " began with one held-out fifth; choose another --dir");
  const drover::shared_tensor& x = data.x.front();
  const auto all =
      data.cut.length > 0 ? drover::windows(x, data.y, data.cut) : drover::rows(x, data.y);
  const torch::Tensor fold_of = torch::full({all.size()}, -1);
  if (args.classify && data.cut.length == 0) {
    const auto held_out = drover::k_fold(all, {.folds = 5, .shuffle = true}).validation;
    for (std::int64_t i = 0; i != held_out.size(); ++i) fold_of[held_out.original(i)] = 0;
  } else {
    fold_of.slice(
        0, std::llround(static_cast<double>(all.size() - all.overlap()) * 0.8) + all.overlap()) = 0;
  }
  validation = {.fold_of = drover::to_shared(drover::arena(), fold_of), .feature_dim = -1};
  if (args.classify)
    how.least_classes = drover::as_torch(data.y).to(torch::kInt64).max().item<std::int64_t>() + 1;
  if (!args.files.empty()) how.scale = false;
}

/// From a file's metadata. It is 0 if there is none.
inline std::int64_t number_in(const drover::tensor_bundle& file, const std::string& name) {
  return file.metadata.contains(name) ? std::strtoll(file.metadata.at(name).c_str(), nullptr, 10)
                                      : 0;
}

[[noreturn]] inline void refuse_as_model(const std::string& path) {
  reject(path,
         " is not a model from --save. To get one from a run's folder, repeat that run's command "
         "with --dir FOLDER ",
         "--save FILE. If it has only the weights for an exported model, add --model FILE, and "
         "--classify for labels");
}

/// The first release's files state only `hidden` and `layers`, so this goes by the tensors. Those
/// of
/// --model have nothing else.
inline drover::fitted_model load_earlier(const arguments& args, const drover::tensor_bundle& file,
                                         const torch::Tensor& x) {
  if (!args.files.empty()) {
    const std::string& name = args.files.front();
    drover::exported_module net(name, {.trust_eval = true, .trust_gradients = true});
    net.eval();
    const std::int64_t outputs =
        net(x.index_select(0, torch::zeros({2}, torch::kInt64)).to(net.input_types().front()))[0]
            .numel();
    return drover::load_weights<make_exported>(
        args.predict, {name}, {{x.sizes().slice(1).vec()}, {outputs}, args.classify ? outputs : 0},
        recipe{.least_classes = args.classify ? outputs : 0, .files = {{name, bytes_of(name)}}});
  }
  const auto size_of = [&](const std::string& name, std::int64_t dim) {
    if (!file.tensors.contains(name) || !file.tensors.contains("y_mean"))
      refuse_as_model(args.predict);
    return drover::as_torch(file.tensors.at(name)).size(dim);
  };
  recurrent_config config{.hidden = size_of("head.weight", 1),
                          .cell = file.tensors.contains("gru.weight_ih_l0") ? "gru" : "lstm"};
  while (file.tensors.contains(c10::str(config.cell, ".weight_ih_l", config.layers)))
    ++config.layers;
  const std::int64_t outputs = size_of("head.weight", 0);
  const bool classifies =
      number_in(file, "classes") > 0 || outputs != size_of("y_mean", 0);  // labels had one scale
  const std::int64_t steps = number_in(file, "steps") > 0 ? number_in(file, "steps") : x.size(1);
  const drover::fit_context context{
      .inputs = {{steps, size_of(config.cell + ".weight_ih_l0", 1)}},
      .target = number_in(file, "y_rank") == 1 ? drover::shape{} : drover::shape{outputs},
      .classes = classifies ? outputs : 0};
  return drover::load_weights<make_recurrent>(args.predict, config, context,
                                              recipe{.least_classes = context.classes});
}

}  // namespace example
