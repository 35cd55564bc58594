#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <drover/prefetch/cross_validation.hpp>
#include <drover/train/detail/fit/committee.hpp>
#include <drover/train/fitted_model.hpp>

namespace drover {
namespace detail::fits {

inline void require_shapes(const model_notes& notes, const any_source& source,
                           bool may_have_target) {
  const std::size_t count = source.fields.size();
  if (count != notes.inputs.size() && (!may_have_target || count != notes.inputs.size() + 1)) {
    fail("the model takes ", notes.inputs.size(), " input(s), not ", count);
  }
  for (std::size_t f = 0; f != notes.inputs.size(); ++f) {
    shape given = source.fields[f].sample_shape;
    if (f < notes.padded.size() && notes.padded[f] && !given.empty())
      given[0] = notes.inputs[f].at(0);
    if (given == notes.inputs[f]) continue;
    fail("the model was trained on samples of the shape ", shape_text(notes.inputs[f]),
         ", but those of input ", f + 1, " have ", shape_text(given),
         ". Give a row for each sample, cut as in training");
  }
  if (source.size == 0) fail("there are no samples to predict for");
}

inline const held_out_data& data_of(const committee& models) {
  if (!models.data)
    fail("this model has no held-out predictions. Take it from fit's results, or from read_fit");
  return *models.data;
}

}  // namespace detail::fits

model_inputs::model_inputs(const std::vector<torch::Tensor>& tensors) {
  std::vector<detail::column> columns;
  columns.reserve(tensors.size());
  for (const torch::Tensor& each : tensors) {
    detail::require_plain(each);
    const auto kept = std::make_shared<const torch::Tensor>(each.detach().cpu().resolve_neg());
    columns.emplace_back(detail::row_gather({.view = as_ref(*kept), .owner = kept}));
  }
  source_ = detail::folds::erase_columns(detail::column_set(std::move(columns)));
}

torch::Tensor fitted_model::mean_prediction(const model_inputs& inputs, bool of_classes) const {
  using namespace detail::fits;
  if (of_classes && labels().numel() == 0) detail::fail("this model has no classes. Call predict");
  require_shapes(models_->notes, inputs.source_, inputs.may_have_target_);
  const std::scoped_lock lock(models_->in_use);
  const auto require_finite = [](const Tensor& values, std::int64_t first, const char* cause) {
    const Tensor sound = values.isfinite().reshape({values.size(0), -1}).all(1);
    if (sound.all().item<bool>()) return;
    detail::fail("sample ", first + (~sound).nonzero()[0].item<std::int64_t>(), cause);
  };
  Tensor mean;
  for (member& each : models_->members) {
    std::int64_t done = 0;
    const auto queue = each.queue(inputs.source_, {.batch_size = 512, .threads = 0}, false);
    const Tensor outputs = each.all_outputs(queue, [&](torch::TensorList batch) {
      for (std::size_t f = 0; !mean.defined() && f != each.form().inputs.size(); ++f) {
        require_finite(batch[f], done,
                       " has a NaN, an infinity or a huge value; drop or fill those first");
      }
      done += batch[0].size(0);
    });
    require_finite(
        outputs, 0,
        " is so far from the training data that its prediction overflows; check its units");
    const Tensor share =
        each.form().weight * each.codec().predictions(each.codec().uncrossed(outputs));
    mean = mean.defined() ? mean + share : share;
  }
  return mean;
}

torch::Tensor fitted_model::decide(const torch::Tensor& predictions) const {
  return labels().numel() > 0 ? labels().take(predictions.argmax(1)) : predictions;
}

torch::Tensor fitted_model::labels() const {
  return detail::fits::tensor_of(models_->members.front().form().target.labels).to(torch::kInt64);
}

torch::Tensor fitted_model::out_of_fold() const {
  const torch::Tensor& held_out = detail::fits::data_of(*models_).held_out;
  shape sizes = models_->held_out_predictions.sizes().vec();
  sizes[0] = held_out.size(1);
  return torch::full(sizes, NAN, torch::kFloat64)
      .index_copy(0, held_out.nonzero().select(1, 1), models_->held_out_predictions);
}

std::map<std::string, double> fitted_model::metrics() const {
  const detail::fits::held_out_data& data = detail::fits::data_of(*models_);
  std::map<std::string, double> all;
  for (const std::string& name : data.metrics())
    all[name] = data.score(name, models_->held_out_predictions);
  return all;
}

std::string fitted_model::describe() const {
  std::vector<std::pair<std::string, double>> shares;
  for (std::size_t i = 0; i != models_->members.size(); ++i) {
    if (shares.empty() || shares.back().first != models_->configs[i])
      shares.emplace_back(models_->configs[i], 0);
    shares.back().second += models_->members[i].form().weight;
  }
  std::string text;
  for (const auto& [config, weight] : shares)
    text += detail::concat(std::lround(100 * weight), "% ", config, '\n');
  return text;
}

void fitted_model::save(const std::filesystem::path& path, const tensor_bundle& extras) const {
  using namespace detail::fits;
  const std::scoped_lock lock(models_->in_use);
  tensor_dict tensors;
  model_notes notes = models_->notes;
  for (const member& each : models_->members) {
    member_form& form = notes.members.emplace_back(each.form());
    form.prefix = prefix_of(notes.members.size() - 1, models_->members.size());
    each.add_to(tensors, form.prefix, state_dict(*each.model().model), each.check(notes.inputs));
  }
  for (const auto& [name, tensor] : extras.tensors) tensors["extras/" + name] = as_torch(tensor);
  metadata all = extras.metadata;
  all[model_note] = detail::trials::json_text(detail::trials::encode(notes));
  save_state_dict(path, tensors, all);
}

}  // namespace drover
