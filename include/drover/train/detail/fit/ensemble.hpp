#pragma once

// Chooses configs by their out-of-fold predictions.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include <drover/train/detail/fit/committee.hpp>

namespace drover::detail::fits {

/// The files of one config's repeats.
using config_files = std::vector<std::filesystem::path>;

/// Their mean, fold after fold. It is undefined unless they predict the same things as `like`.
inline Tensor held_out_predictions(const config_files& files, const target_form& like) {
  Tensor sum;
  for (const std::filesystem::path& path : files) {
    const model_file file(path);
    std::vector<Tensor> parts;
    for (const member_form& each : file.notes.members) {
      const target_form& own = each.target;
      const bool alike =
          own.labels == like.labels && own.quantiles == like.quantiles &&
          (!own.labels.empty() || (own.kind == like.kind && own.outputs == like.outputs));
      if (!alike) return {};
      parts.push_back(
          file.codec_of(each).predictions(required(file.tensors, held_out_name(parts.size()))));
    }
    sum = sum.defined() ? sum + torch::cat(parts) : torch::cat(parts);
  }
  return sum / std::ssize(files);
}

/// Adds, in each round, the candidate that gives the best mean, even if it is in already, and keeps
/// the best of the rounds (Caruana and others, 2004). Returns each candidate's weight.
inline std::vector<double> choose_greedily(const std::vector<Tensor>& candidates,
                                           const held_out_data& data, int rounds) {
  std::vector<double> counts(candidates.size());
  std::vector<double> weights = counts;
  Tensor sum = torch::zeros_like(candidates.front());
  double record = NAN;
  for (int round = 1; round <= rounds; ++round) {
    std::size_t chosen = 0;
    double best = NAN;
    for (std::size_t i = 0; i != candidates.size(); ++i) {
      if (!candidates[i].defined()) continue;
      const double score = data.score(data.goal.metric, (sum + candidates[i]) / round);
      if (data.goal.better(score, best)) best = score, chosen = i;
    }
    sum += candidates[chosen];
    ++counts[chosen];
    if (round > 1 && !data.goal.better(best, record)) continue;
    record = best;
    std::ranges::transform(counts, weights.begin(), [&](double count) { return count / round; });
  }
  return weights;
}

/// The ensemble of these configs of a folder, the best of which comes first.
inline std::shared_ptr<committee> assemble(const std::filesystem::path& dir,
                                           std::span<const config_files> configs, int rounds,
                                           const builder& build) {
  auto made = std::make_shared<committee>();
  const model_file first(configs.front().front());
  made->data.emplace(dir, first, build);
  std::vector<Tensor> candidates;
  for (const config_files& each : configs)
    candidates.push_back(held_out_predictions(each, first.notes.members.front().target));
  const std::vector<double> weights = choose_greedily(candidates, *made->data, rounds);
  made->held_out_predictions = torch::zeros_like(candidates.front());
  for (std::size_t i = 0; i != configs.size(); ++i) {
    if (weights[i] == 0) continue;
    made->held_out_predictions += weights[i] * candidates[i];
    for (const std::filesystem::path& path : configs[i]) {
      made->add(model_file(path), weights[i] / static_cast<double>(configs[i].size()), build);
    }
  }
  return made;
}

}  // namespace drover::detail::fits
