#pragma once

#ifdef DROVER_TORCH_CUDA

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/variable.h>

#include <drover/torch/detail/classify.hpp>
#include <drover/train/detail/record/recorder.hpp>
#include <drover/train/detail/step/compiler.hpp>
#include <drover/train/detail/step/cuda_graph.hpp>
#include <drover/train/detail/step/step_stages.hpp>

namespace drover::detail::steps {

template <class... Parts>
[[noreturn]] void fail_capture(const Parts&... why) {
  fail("this training step cannot be a CUDA graph: ", why..., ". Or set .graph = false");
}

/// The step for one kind of batch. It runs eagerly until it has made the same calls a few times.
/// From then on its calls are only compared with those, and a graph of them is replayed.
class graphed_step {
 public:
  graphed_step(step_stages& stages, at::Device device, at::TensorList batch, bool updates)
      : stages_(&stages), device_(device), updates_(updates) {
    for (const Tensor& each : batch) batch_.push_back(each.defined() ? at::empty_like(each) : each);
  }

  /// Brings the optimiser's rates to the GPU, and starts afresh if anything else has changed.
  /// Returns false if that made the graph useless, and then this may only be destroyed.
  [[nodiscard]] bool refresh() {
    frozen_values now = present_values();
    if (graph_) return now == frozen_;
    if (now != frozen_) warm_ups_ = 0;
    frozen_ = std::move(now);
    return true;
  }

  /// Call `refresh` first. Returns the loss.
  Tensor run(loss_function loss_of, at::TensorList batch) {
    for (std::size_t i = 0; i != batch.size(); ++i) {
      if (batch[i].defined()) batch_[i].copy_(batch[i]);
    }
    const auto version = [&](const Tensor& each) { return each.defined() ? each._version() : 0; };
    std::vector<std::int64_t> before;
    std::ranges::transform(batch_, std::back_inserter(before), version);
    const auto loss_now = [&] { return stages_->forward(loss_of, batch_); };
    Tensor loss = warm_ups_ < warm_ups_needed ? warm_up(loss_now) : compare(loss_now);
    for (std::size_t i = 0; i != batch.size(); ++i) {
      if (version(batch_[i]) != before[i]) written_.insert(i);
    }
    for (const std::size_t i : written_) batch[i].copy_(batch_[i]);
    return loss;
  }

  [[nodiscard]] bool has_graph() const noexcept { return graph_ != nullptr; }
  /// Whether the loss has done what no replay could. Then this may only be destroyed.
  [[nodiscard]] bool has_failed() const noexcept { return !failure_.empty(); }

  [[nodiscard]] std::string describe() const {
    if (has_failed()) return on_libtorch(failure_);
    return graph_ ? "It is replayed as a CUDA graph."
                  : on_libtorch("it is warming up for a CUDA graph");
  }

 private:
  static constexpr int warm_ups_needed = 2;  // after the one that makes the optimiser's state
  static constexpr int most_changes = 4;

  [[nodiscard]] frozen_values present_values() const {
    frozen_values values;
    values.add(static_cast<double>(side_stream::of(device_).generation()));
    for (const Tensor& parameter : stages_->parameters()) {
      values.add(parameter);
      values.add(parameter.requires_grad() ? 1 : 0);
    }
    if (updates_) stages_->fused().refresh(stepped_, values);
    return values;
  }

  Tensor finish(const Tensor& loss) {
    stages_->backward(loss);
    if (updates_) stages_->update();
    return loss.detach();
  }

  Tensor warm_up(c10::function_ref<Tensor()> loss_now) {
    Tensor loss;
    side_stream::of(device_).run([&] {
      const auto forget = c10::make_scope_exit([&] { recorder_.done(); });
      const auto [result, end] = recorder_.follow(loss_now);
      require_confined();
      warm_ups_ = std::exchange(end_, end) == end ? warm_ups_ + 1 : 1;
      if (warm_ups_ == 1 && ++changes_ > most_changes)
        failure_ = "its calls change from step to step";
      if (end == nullptr) failure_ = recorder_.reason();
      loss = finish(result);
    });
    stepped_ = with_gradients(stages_->optimiser());
    return loss;
  }

  Tensor compare(c10::function_ref<Tensor()> loss_now) {
    const auto [result, end] = recorder_.defer(loss_now);
    if (end != end_) {
      recorder_.give_up("its calls have changed");
      failure_ = recorder_.reason();
      return finish(result);
    }
    const auto forget = c10::make_scope_exit([&] { recorder_.done(); });
    if (!graph_) capture(result);
    return replay();
  }

  /// Throws `error` unless the loss has kept to the GPU, and trains only the optimiser's weights.
  void require_confined() const {
    if (const c10::FunctionSchema* const on_host = recorder_.on_host()) {
      fail_capture(on_host->name(),
                   " uses a tensor on the CPU, which a replay would not see change. Make ",
                   "it on the GPU, before the loop");
    }
    const std::vector<Tensor> parameters = stages_->parameters();
    for (const record::external& used : recorder_.pending().externals) {
      const Tensor& tensor = used.tensor;
      const auto is_it = [&](const Tensor& each) { return each.is_same(tensor); };
      if (!tensor.requires_grad() || !tensor.is_leaf() || used.first_user == nullptr ||
          std::ranges::any_of(parameters, is_it))
        continue;
      fail_capture(used.first_user->name(),
                   " uses a tensor that needs a gradient and is not in the optimiser. Add it ",
                   "there, or freeze it");
    }
  }

  /// Of the pending calls, whose result this stands for.
  void capture(const Tensor& result) {
    const std::vector<Tensor> parameters = stages_->parameters();
    std::vector<Tensor> so_far;
    for (const Tensor& each : parameters) {
      if (torch::autograd::impl::try_get_grad_accumulator(each)) {
        fail_capture(
            "a result of an earlier forward pass is still alive, and ties the backward pass ",
            "to its stream. Detach it, or compute it under torch::NoGradGuard");
      }
      so_far.push_back(each.grad());
    }
    const auto put_back = c10::make_scope_exit([&] { set_gradients(parameters, so_far); });
    gradients_in_.clear();
    for (const Tensor& each : so_far)
      gradients_in_.push_back(each.defined() ? at::empty_like(each) : each);
    set_gradients(parameters, gradients_in_);

    auto graph = std::make_unique<cuda_graph>(device_);
    const c10::FunctionSchema* place = nullptr;
    try {
      graph->capture([&] { launch_stages(recorder_.pending().compute(result, place)); });
    } catch (const c10::Error& refusal) {
      explain(refusal, place != nullptr ? place->name() : "its backward pass");
    }
    for (const Tensor& each : parameters) gradients_out_.push_back(each.grad());
    graph_ = std::move(graph);
  }

  void launch_stages(const Tensor& loss) {
    loss_ = loss.detach().clone();
    stages_->backward(loss);
    if (!updates_) return;
    if (!stages_->fused().is_steady()) {
      fail_capture("a weight is sparse or listed twice, or has a sparse gradient. Use dense ones");
    }
    stages_->launch_update();
  }

  /// Only running out of memory keeps its words, by which the pool knows it.
  [[noreturn]] static void explain(const c10::Error& refusal, const std::string& place) {
    if (classify_torch_error(refusal) == fault::device_memory) throw;
    std::string_view text = refusal.what_without_backtrace();
    if (text.find("synchronizing") != std::string_view::npos) {
      fail_capture(place, " waits for the GPU, as indexing with a mask does. Move that out ",
                   "of the loss");
    }
    constexpr std::string_view lead = "CUDA error: ";
    if (text.starts_with(lead)) text.remove_prefix(lead.size());
    fail_capture("CUDA refused it at ", place, " (", text.substr(0, text.find('\n')),
                 "). Move that call out of the loss");
  }

  static void set_gradients(at::TensorList parameters, const std::vector<Tensor>& gradients) {
    for (auto next = gradients.begin(); const Tensor& each : parameters) {
      each.mutable_grad() = *next++;
    }
  }

  Tensor replay() {
    const std::vector<Tensor> parameters = stages_->parameters();
    for (auto fixed = gradients_in_.begin(); const Tensor& each : parameters) {
      if (fixed->defined() && !fixed->is_same(each.grad())) fixed->copy_(each.grad());
      ++fixed;
    }
    graph_->replay();
    set_gradients(parameters, gradients_out_);
    if (updates_) stages_->fused().count(stepped_);
    return loss_.clone();
  }

  step_stages* stages_;
  at::Device device_;
  bool updates_;
  int warm_ups_ = 0;
  int changes_ = 0;  // during the warm-up
  std::string failure_;
  std::set<std::size_t> written_;  // the tensors of the batch that the loss changes in place
  parameter_flags stepped_;
  frozen_values frozen_;
  record::recorder recorder_;
  const record::call_node* end_ = nullptr;  // of the last warm-up's calls
  std::unique_ptr<cuda_graph> graph_;

  // Where the graph reads and writes. The gradients are by parameter, and may be undefined.
  std::vector<Tensor> batch_;
  std::vector<Tensor> gradients_in_;
  std::vector<Tensor> gradients_out_;
  Tensor loss_;
};

}  // namespace drover::detail::steps

#endif
