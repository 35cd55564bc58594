#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include <c10/core/GradMode.h>

#include <drover/train/detail/step/graphed_step.hpp>
#include <drover/train/detail/step/step_stages.hpp>
#include <drover/train/detail/step/stepper.hpp>
#include <drover/train/training_step.hpp>

namespace drover::detail::steps {

/// Runs each step's stages as they come, or replays a graph of them.
class staged_stepper final : public stepper {
 public:
  staged_stepper(torch::optim::Optimizer& optimiser, const step_options& options)
      : stages_(optimiser, options) {}
  staged_stepper(const staged_stepper&) = delete;
  staged_stepper& operator=(const staged_stepper&) = delete;
  ~staged_stepper() override = default;

  Tensor step(loss_function loss_of, at::TensorList batch) override {
    const c10::AutoGradMode with_gradients(true);
    const autocast only_in_the_loss(at::kFloat);
    const std::vector<Tensor> parameters = stages_.parameters();
    if (pending_ == 0) {
      for (const Tensor& each : parameters) each.mutable_grad().reset();
    }
    const bool updates = pending_ + 1 >= stages_.options().accumulate;
    const bool graphed =
        stages_.options().graph && !parameters.empty() && parameters.front().is_cuda();
    Tensor loss = graphed ? run_graphed(loss_of, batch, parameters.front().device(), updates)
                          : run_eagerly(loss_of, batch, updates);
    pending_ = updates ? 0 : pending_ + 1;
    return loss;
  }

  void flush() override {
    if (pending_ == 0) return;
    const autocast off(at::kFloat);
    const double to_mean = static_cast<double>(stages_.options().accumulate) / pending_;
    for (const Tensor& each : stages_.gradients()) each.mul_(to_mean);
    stages_.update();
    pending_ = 0;
  }

  [[nodiscard]] double loss_scale() const override {
    return stages_.scales() ? stages_.scaler.state().scale : 1;
  }

  [[nodiscard]] progress save() const override {
    progress reached = stages_.scaler.state();
    reached.pending = pending_;
    return reached;
  }

  void restore(const progress& reached) override {
    drop_graphs();
    stages_.scaler = loss_scaler(reached);
    pending_ = reached.pending;
  }

#ifdef DROVER_TORCH_CUDA
  void drop_graphs() override { graphs_.clear(); }
#else
  void drop_graphs() override {}
#endif

 private:
  Tensor run_eagerly(loss_function loss_of, at::TensorList batch, bool updates) {
    const Tensor loss = stages_.forward(loss_of, batch);
    stages_.backward(loss);
    if (updates) stages_.update();
    return loss.detach();
  }

#ifdef DROVER_TORCH_CUDA
  /// All that decides which graph a step needs.
  using kind = std::vector<std::int64_t>;
  static constexpr std::size_t most_graphs = 16;

  [[nodiscard]] kind kind_of(at::TensorList batch, at::Device device, bool updates) const {
    const parameter_flags accumulated = with_gradients(stages_.optimiser());
    kind key(accumulated.begin(), accumulated.end());
    key.insert(key.end(), {updates ? 1 : 0, device.index()});
    for (const Tensor& each : batch) {
      key.push_back(each.defined() ? each.dim() : -1);
      if (!each.defined()) continue;
      if (each.device() != device) {
        fail_capture("a tensor of the batch is on ", each.device(), ", and the weights are on ",
                     device, ". Move it there");
      }
      if (each.requires_grad()) fail_capture("a tensor of the batch needs a gradient. Detach it");
      key.push_back(static_cast<std::int64_t>(each.scalar_type()));
      key.insert(key.end(), each.sizes().begin(), each.sizes().end());
      key.insert(key.end(), each.strides().begin(), each.strides().end());
    }
    return key;
  }

  Tensor run_graphed(loss_function loss_of, at::TensorList batch, at::Device device, bool updates) {
    const kind key = kind_of(batch, device, updates);
    if (graphs_.size() == most_graphs && !graphs_.contains(key))
      return run_eagerly(loss_of, batch, updates);
    graphed_step& chosen = graphs_.try_emplace(key, stages_, device, batch, updates).first->second;
    if (chosen.refresh()) return chosen.run(loss_of, batch);
    drop_graphs();
    return run_graphed(loss_of, batch, device, updates);
  }

  std::map<kind, graphed_step> graphs_;
#else
  [[noreturn]] static Tensor run_graphed(loss_function /*loss_of*/, at::TensorList /*batch*/,
                                         at::Device /*device*/, bool /*updates*/) {
    fail(
        "a CUDA graph needs DROVER_TORCH_CUDA; link drover::torch against a CUDA build of "
        "LibTorch");
  }
#endif

  step_stages stages_;
  int pending_ = 0;
};

std::unique_ptr<stepper> make_stepper(torch::optim::Optimizer& optimiser,
                                      const step_options& options) {
  return std::make_unique<staged_stepper>(optimiser, options);
}

}  // namespace drover::detail::steps
