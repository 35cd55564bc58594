#pragma once

// --save and --predict

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

#include <drover/fit.hpp>

#include "arguments.hpp"
#include "data.hpp"
#include "models.hpp"
#include "upgrade.hpp"

namespace example {

/// A run that was cut short leaves an older file alone.
template <class Config>
void save(const drover::fitted_model& model, const drover::fit_results<Config>& ranked,
          const std::string& path, const recipe& how, const arrays& data) {
  namespace fs = std::filesystem;
  const auto ended = [](const auto& each) { return each.status >= drover::trial_status::failed; };
  const auto failed = [](const auto& each) { return each.status == drover::trial_status::failed; };
  const bool whole = ranked.finished() ||
                     (std::ranges::all_of(ranked, ended) && std::ranges::any_of(ranked, failed));
  if (!whole && fs::exists(path)) {
    std::printf("The run has not finished, so %s stays as it was.\n", path.c_str());
    return;
  }
  // The folder's best.safetensors is a link to a trial's model, which must not be replaced.
  if (fs::is_symlink(path) && is_in_a_trial(path)) fs::remove(path);
  model.save(path, {how.files,
                    {{"window", std::to_string(data.cut.length)},
                     {"horizon", std::to_string(data.cut.horizon)},
                     {"classes", std::to_string(how.least_classes)}}});
  std::printf("The model is in %s.\n", path.c_str());
}

inline drover::fitted_model load(const std::string& path, const drover::tensor_bundle& file) {
  if (!file.metadata.contains("classes")) refuse_as_model(path);
  recipe how{.least_classes = number_in(file, "classes")};
  for (const std::string folder = "extras/"; const auto& [name, bytes] : file.tensors) {
    if (name.starts_with(folder)) how.files.emplace(name.substr(folder.size()), bytes);
  }
  return how.files.empty() ? drover::load_model<make_recurrent>(path, how)
                           : drover::load_model<make_exported>(path, how);
}

/// A series gives every window, so the last ones look past its end.
inline void predict(const arguments& args) {
  const drover::tensor_bundle file = drover::arena().load_all(args.predict);
  std::vector<torch::Tensor> inputs;
  for (const drover::shared_tensor& each : load_inputs(args))
    inputs.push_back(drover::as_torch(each));
  torch::Tensor& x = inputs.front();
  const bool is_cut = x.dim() == 3 && args.window == 0;
  const std::int64_t window = args.window > 0 || is_cut ? args.window : number_in(file, "window");
  if (window > 0) {
    if (x.dim() == 0 || x.size(0) < window)
      reject("X has shape ", x.sizes(), ", too few steps for one window of ", window);
    x = x.unfold(0, window, 1).movedim(-1, 1);
  }
  const drover::fitted_model model = file.metadata.contains("drover.model")
                                         ? load(args.predict, file)
                                         : load_earlier(args, file, x);
  const torch::Tensor all = model.predict(inputs);
  drover::save_npy(args.out, all);

  std::printf("%s has %ld predictions, %s.\n", args.out.c_str(), all.size(0),
              all.is_floating_point() ? "in Y's units" : "as labels");
  if (window == 0) return;
  std::printf("Its row i comes from rows i to i + %ld of X", window - 1);
  if (number_in(file, "window") > 0)
    std::printf(", and predicts from row i + %ld of Y", window - 1 + number_in(file, "horizon"));
  std::puts(".");
}

}  // namespace example
