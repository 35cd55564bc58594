#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <c10/core/GradMode.h>

#include <drover/sweep/detail/trial/training_notes.hpp>
#include <drover/train/detail/step/compiler.hpp>
#include <drover/train/detail/step/graphed_step.hpp>
#include <drover/train/detail/step/host_update.hpp>
#include <drover/train/detail/step/step_stages.hpp>
#include <drover/train/detail/step/stepper.hpp>

namespace drover::detail::steps {

/// Runs each step as a program, as a graph, or else stage by stage.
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
    const Tensor* first = nullptr;
    for (const auto& group : stages_.optimiser().param_groups()) {
      for (const Tensor& each : group.params()) {
        if (first == nullptr) first = &each;
        if (pending_ == 0) each.mutable_grad().reset();
      }
    }
    const bool updates = pending_ + 1 >= stages_.options().accumulate;
    obstacle_ = first == nullptr ? "it has no weights" : obstacle_for(*first);
    on_gpu_ = obstacle_ == nullptr && first->is_cuda();
    Tensor loss;
    if (obstacle_ != nullptr) {
      loss = finish(stages_.forward(loss_of, batch), updates);
    } else {
      loss = on_gpu_ ? run_graphed(loss_of, batch, first->device(), updates)
                     : run_on_cpu(loss_of, batch, updates);
    }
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
    reached.taken = taken;
    reached.compiling = compiler_.policy.state;
    return reached;
  }

  void restore(const progress& reached) override {
    drop_graphs();
    stages_.scaler = loss_scaler(reached);
    pending_ = reached.pending;
    taken = reached.taken;
    compiler_.policy.state = reached.compiling;
  }

  void use_libtorch() override { compiles_ = false; }

  [[nodiscard]] std::string describe() const override {
    if (obstacle_ != nullptr) return on_libtorch(obstacle_);
    return on_gpu_ ? graph_note_ : compiler_.describe();
  }

#ifdef DROVER_TORCH_CUDA
  void drop_graphs() override { graphs_.clear(); }
#else
  void drop_graphs() override {}
#endif

  [[nodiscard]] step_stages& stages() noexcept { return stages_; }

  /// The rest of a step, after its loss.
  Tensor finish(const Tensor& loss, bool updates) {
    stages_.backward(loss);
    if (updates) stages_.update();
    return loss.detach();
  }

  std::int64_t taken = 0;  ///< as in `progress`

 private:
  /// Null if there is none.
  [[nodiscard]] const char* obstacle_for(const Tensor& weight) const {
    if (weight.is_cuda())
      return stages_.options().graph ? nullptr : "it is on a GPU, with no graph";
    if (!compiles_) return "use_libtorch() was called";
    return stages_.options().precision != at::kFloat ? "its precision is lowered" : nullptr;
  }

  Tensor run_on_cpu(loss_function loss_of, at::TensorList batch, bool updates) {
    auto [loss, compiled] = compiler_.run([&] { return stages_.forward(loss_of, batch); }, batch,
                                          1.0 / stages_.options().accumulate);
    trials::note_step(compiled, [&] { return describe(); });
    if (!compiled) return finish(loss, updates);
    if (updates && !update_(stages_.optimiser(), stages_.options().clip_norm)) stages_.update();
    return std::move(loss);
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
    if (graphs_.size() == most_graphs && !graphs_.contains(key)) {
      graph_note_ = on_libtorch(concat("its batches have over ", most_graphs, " shapes"));
    } else if (compiler_.policy.is_due(batch)) {
      graphed_step& chosen =
          graphs_.try_emplace(key, stages_, device, batch, updates).first->second;
      if (!chosen.refresh()) {
        drop_graphs();
        return run_graphed(loss_of, batch, device, updates);
      }
      Tensor loss = chosen.run(loss_of, batch);
      graph_note_ = chosen.describe();
      if (chosen.has_failed() || chosen.has_graph()) {
        compiler_.policy.note(batch, !chosen.has_failed());
        trials::note_step(!chosen.has_failed(), [&] { return graph_note_; });
      }
      if (chosen.has_failed())
        chosen.has_graph() ? drop_graphs() : static_cast<void>(graphs_.erase(key));
      return loss;
    }
    trials::note_step(false, [&] { return graph_note_; });
    return finish(stages_.forward(loss_of, batch), updates);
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
  compiler compiler_;
  host_update update_;
  std::string graph_note_;
  const char* obstacle_ = "it has yet to take a step";
  int pending_ = 0;
  bool on_gpu_ = false;
  bool compiles_ = true;
};

}  // namespace drover::detail::steps
