#pragma once

// --predict

#include <cstdint>
#include <cstdio>
#include <vector>

#include <torch/torch.h>

#include <drover/arena.hpp>
#include <drover/torch.hpp>

#include "arguments.hpp"
#include "model_file.hpp"
#include "prepare.hpp"
#include "sequence_data.hpp"

namespace example {

/// X as the model takes it. A series gives every window, so the last ones look past its end.
inline sequence_data inputs_for(const saved_model& model, const prediction_arguments& args) {
  using detail::reject;
  sequence_data data{.x = load_array(args.x), .y = {}, .horizon = 0, .x_scale = model.x_scale};
  const auto shape = detail::shape_of(data.x).vec();
  data.window = args.window.value_or(shape.size() == 3 ? 0 : model.window.value_or(0));
  detail::check_input_shape(data);
  const std::int64_t steps = data.window > 0 ? data.window : shape[1];
  if (model.steps && *model.steps != steps) {
    reject(args.model, " was trained on samples of ", *model.steps, " steps, not ", steps,
           "; give X as such samples, or as one series with --window ", *model.steps);
  }
  detail::require_finite("X", data.x);
  if (data.x.rank() == 1) data.x = data.x.reshape({-1, 1});
  if (data.x.size(-1) != model.features) {
    reject("X has shape ", c10::IntArrayRef(shape), ", but ", args.model, " takes ", model.features,
           " feature(s); give the columns that it was trained on");
  }
  if (data.x.size(0) < data.window) {
    reject("X has ", data.x.size(0), " steps, too few for one window of ", data.window);
  }
  data.y = data.x.slice(1, 0, 1);  // a queue needs targets, and these are ignored
  return data;
}

inline void predict(const prediction_arguments& args) {
  saved_model model(args.model);
  const sequence_data data = inputs_for(model, args);
  auto batches = batches_of(data, all_samples(data), {.batch_size = 512});
  std::vector<torch::Tensor> parts;
  for (const auto& [inputs, ignored] : drover::as_torch(batches.epoch(0), torch::kCPU)) {
    parts.push_back(model(inputs));
  }
  const torch::Tensor all = torch::cat(parts);
  drover::save_npy(args.out, drover::as_ref(all));

  std::printf("%s has %ld predictions, %s.\n", args.out.c_str(), all.size(0),
              model.classifies ? "as labels" : "in Y's units");
  if (data.window == 0) return;
  std::printf("Its row i comes from rows i to i + %ld of X", data.window - 1);
  if (model.window > 0 && model.horizon) {
    std::printf(", and predicts row i + %ld of Y", data.window - 1 + *model.horizon);
  }
  std::puts(".");
}

}  // namespace example
