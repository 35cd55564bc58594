#pragma once

// One model, with all that takes the data to it.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/os/on_release.hpp>
#include <drover/prefetch/detail/pipeline.hpp>
#include <drover/prefetch/transforms.hpp>
#include <drover/torch/batches.hpp>
#include <drover/torch/detail/process_state.hpp>
#include <drover/train/detail/fit/target_codec.hpp>
#include <drover/train/training_step.hpp>

namespace drover::detail::fits {

inline bool is_floating(dtype type) { return c10::isFloatingType(to_scalar_type(type)); }

inline batch_range<std::vector<Tensor>> batches_of(const std::shared_ptr<pipeline>& queue,
                                                   std::int64_t epoch, torch::Device device) {
  return torch_batches(std::make_unique<cursor>(queue, epoch), device);
}

/// Scaling comes before float32, which would round away a small signal on a large offset.
inline void add_conversion(recipe& steps, std::size_t f, const input_form& form,
                           const scale& units) {
  const dtype from = steps.fields()[f].type;
  const dtype to = form.type.value;
  if (is_floating(to)) {
    if (from != dtype::float64 && (from != dtype::float32 || to == dtype::float64))
      steps.add(cast<double>{f});
    if (form.scaled) steps.add(normalize{f, units.mean, units.stddev, form.feature_dim});
    if (to != dtype::float64 && from != dtype::float32) steps.add(cast<float>{f});
    return;
  }
  if (is_floating(from)) {
    steps.add(cast<double>{f});
    steps.add([f](field_refs batch, generator& /*random*/) {
      for (const double each : batch[f].values<double>()) {
        if (each != std::floor(each))
          fail("the model takes whole numbers as input ", f + 1, ", not ", each);
      }
    });
  }
  if (from != to) steps.add(cast<std::int64_t>{f});
}

/// A lone sample twice, since a model that calls squeeze() would lose its dimension.
inline std::vector<Tensor> never_alone(std::vector<Tensor> batch) {
  for (Tensor& each : batch) each = each.size(0) == 1 ? torch::cat({each, each}) : each;
  return batch;
}

/// All of them, if `window` is 0.
inline Tensor last_steps(const Tensor& batch, std::int64_t window) {
  if (window == 0) return batch;
  if (window < 0 || batch.dim() < 2 || window > batch.size(1)) {
    fail("a window of ", window, " steps does not fit an input of the shape ",
         shape_text(batch.sizes().slice(1)), ". Cut the data to the longest that is searched");
  }
  return batch.slice(1, -window).contiguous();
}

class member {
 public:
  /// `units` has a scale for each input, and then the target's.
  member(learner model, member_form form, std::vector<scale> units, const shape& target)
      : model_(std::move(model)),
        form_(std::move(form)),
        codec_(form_.target, units.back(), target),
        units_(std::move(units)) {}
  member(const member&) = delete;
  member& operator=(const member&) = delete;
  ~member() = default;

  [[nodiscard]] const learner& model() const noexcept { return model_; }
  [[nodiscard]] const member_form& form() const noexcept { return form_; }
  [[nodiscard]] const target_codec& codec() const noexcept { return codec_; }

  /// It is the same for members whose queues convert a sample alike.
  [[nodiscard]] std::string conversion() const {
    using trials::encode, trials::json_text;
    return json_text(encode(form_.inputs)) + json_text(encode(form_.target)) +
           json_text(encode(units_));
  }

  /// Batches of the source whose inputs suit the model. With `training` the target suits its loss.
  [[nodiscard]] std::shared_ptr<pipeline> queue(const any_source& source,
                                                const queue_options& options, bool training) const {
    recipe steps(source, options);
    for (std::size_t f = 0; f != form_.inputs.size(); ++f)
      add_conversion(steps, f, form_.inputs[f], units_[f]);
    if (training) add_target(steps);
    return make_pipeline(std::move(steps), source.built_in);
  }

  /// For a batch from such a queue.
  [[nodiscard]] Tensor outputs(torch::TensorList batch) const {
    c10::SmallVector<Tensor, most_inputs> inputs(batch.slice(0, form_.inputs.size()));
    inputs[0] = last_steps(inputs[0], form_.window);
    for (std::size_t f = 0; f != inputs.size(); ++f) {
      const torch::Dtype wanted = to_scalar_type(form_.inputs[f].type.value);
      if (inputs[f].scalar_type() != wanted) inputs[f] = inputs[f].to(wanted);
    }
    const Tensor given = codec_.shaped(model_.forward(inputs));
    return given.scalar_type() == torch::kFloat64 ? given.to(torch::kFloat32) : given;
  }

  [[nodiscard]] Tensor loss(torch::TensorList batch) const {
    return model_.loss.compute(outputs(batch), batch.back());
  }

  /// The outputs for all of a queue, in evaluation mode, as float32 on the CPU. It shows `inspect`
  /// each batch.
  Tensor all_outputs(const std::shared_ptr<pipeline>& queue,
                     const std::function<void(torch::TensorList)>& inspect) {
    model_.model->eval();
    std::vector<Tensor> parts;
    for (const std::vector<Tensor>& batch : batches_of(queue, 0, device_of(model_))) {
      inspect(batch);
      // A copy, since a model may return a view of its input, which would hold the queue's memory.
      parts.push_back(predict_(never_alone(batch))
                          .narrow(0, 0, batch[0].size(0))
                          .to(torch::kFloat32, false, /*copy=*/true));
    }
    return torch::cat(parts).cpu();
  }

  /// Its outputs for two made-up samples of these shapes, by which a later program can tell that it
  /// has built the same model. It is undefined if the model refuses them, or is random.
  [[nodiscard]] Tensor check(const std::vector<shape>& inputs) const {
    const torch::NoGradGuard no_grad;
    const kept_generators random;
    const bool was_training = model_.model->is_training();
    const auto restore = on_release([&] { model_.model->train(was_training); });
    model_.model->eval();
    const auto run = [&] {
      std::vector<Tensor> batch;
      batch.reserve(inputs.size());
      for (const shape& each : inputs) batch.push_back(made_up(batch.size(), each));
      return outputs(batch).to(torch::kCPU, torch::kFloat32, false, /*copy=*/true);
    };
    try {
      const Tensor first = run();
      return first.isfinite().all().item<bool>() && first.equal(run()) ? first : Tensor();
    } catch (const std::exception&) {
      return {};
    }
  }

  /// Adds these weights, their `check` and the scales to a file's tensors.
  void add_to(tensor_dict& all, const std::string& prefix, const tensor_dict& weights,
              const Tensor& checked) const {
    if (checked.defined()) all[prefix + check_name] = checked;
    for (const auto& [name, tensor] : weights) all[prefix + name] = tensor;
    for (std::size_t f = 0; f != form_.inputs.size(); ++f) {
      if (form_.inputs[f].scaled) add_scale(all, prefix + name_of_input(f), units_[f]);
    }
    if (form_.target.scaled) add_scale(all, prefix + 'y', units_.back());
  }

 private:
  /// Cosines of 0, 1, 2 and so on where it scales, and ones in what may be codes or lengths.
  [[nodiscard]] Tensor made_up(std::size_t f, shape sizes) const {
    const input_form& form = form_.inputs[f];
    shape along(sizes.size(), 1);
    sizes.insert(sizes.begin(), 2);
    Tensor values = torch::ones(sizes);
    if (form.scaled) {
      if (form.feature_dim >= 0) along.at(static_cast<std::size_t>(form.feature_dim)) = -1;
      values = torch::where(tensor_of(units_[f].stddev).view(along) == 1, values,
                            torch::arange(values.numel(), torch::kFloat32).cos().view(sizes));
    }
    return values.to(device_of(model_));
  }

  void add_target(recipe& steps) const {
    const std::size_t f = form_.inputs.size();
    const target_form& form = form_.target;
    if (!codec_.classifies()) {
      return add_conversion(
          steps, f,
          {{form.integers ? dtype::int64 : dtype::float32}, form.feature_dim, form.scaled},
          units_.back());
    }
    if (form.labels.front() != 0 ||
        form.labels.back() + 1 != static_cast<double>(form.labels.size())) {
      steps.add(cast<double>{f});
      steps.add([f, labels = form.labels](field_refs batch, generator& /*random*/) {
        for (double& each : batch[f].values<double>()) {
          each = static_cast<double>(std::ranges::lower_bound(labels, each) - labels.begin());
        }
      });
    }
    if (form.kind.value != target_kind::classes) return steps.add(cast<float>{f});
    if (steps.fields()[f].type != dtype::int64) steps.add(cast<std::int64_t>{f});
    if (steps.fields()[f].sample_shape.empty()) return;
    steps.add([f](field_refs batch, generator& /*random*/) { batch[f] = batch[f].reshape({-1}); });
  }

  learner model_;
  member_form form_;
  target_codec codec_;
  std::vector<scale> units_;
  prediction_step<forward_function> predict_{
      [this](torch::TensorList batch) { return outputs(batch); }};
};

}  // namespace drover::detail::fits
