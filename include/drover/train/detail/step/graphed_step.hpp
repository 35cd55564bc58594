#pragma once

#ifdef DROVER_TORCH_CUDA

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/variable.h>

#include <drover/torch/detail/classify.hpp>
#include <drover/train/detail/step/cuda_graph.hpp>
#include <drover/train/detail/step/loss_trace.hpp>
#include <drover/train/detail/step/step_stages.hpp>

namespace drover::detail::steps {

/// The step for one kind of batch. It runs eagerly a few times, is captured, and is then replayed.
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
    if (graph_) return now == frozen_ && trace_.is_current();
    stale_traces_ = trace_.is_current() ? 0 : stale_traces_ + 1;
    // A loss that takes a new tensor at every step goes on to its capture, and is refused there.
    if (now != frozen_ || stale_traces_ == 1) warm_ups_ = 0;
    frozen_ = std::move(now);
    return true;
  }

  /// Call `refresh` first. Returns the loss.
  Tensor run(loss_function loss_of, at::TensorList batch) {
    for (std::size_t i = 0; i != batch.size(); ++i) {
      if (batch[i].defined()) batch_[i].copy_(batch[i]);
    }
    if (!graph_ && warm_ups_ == warm_ups_needed) capture(loss_of);
    Tensor loss = graph_ && ++replays_ % checked_every != 0 ? replay() : run_eagerly(loss_of);
    for (const std::size_t i : written_) batch[i].copy_(batch_[i]);
    return loss;
  }

 private:
  static constexpr int warm_ups_needed = 2;  // after the one that makes the optimiser's state
  static constexpr std::uint64_t checked_every = 256;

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

  Tensor traced_loss(loss_function loss_of, loss_trace& trace) {
    const auto version = [&](std::size_t i) {
      return batch_[i].defined() ? batch_[i]._version() : 0;
    };
    std::vector<std::int64_t> before(batch_.size());
    for (std::size_t i = 0; i != batch_.size(); ++i) before[i] = version(i);
    Tensor loss = trace.record([&] { return stages_->forward(loss_of, batch_); });
    for (std::size_t i = 0; i != batch_.size(); ++i) {
      if (version(i) != before[i]) written_.insert(i);
    }
    trace.require_confined(stages_->parameters());
    return loss;
  }

  Tensor run_eagerly(loss_function loss_of) {
    loss_trace trace;
    Tensor loss;
    side_stream::of(device_).run([&] {
      loss = traced_loss(loss_of, trace);
      if (const std::string changed = graph_ ? trace.difference(trace_) : ""; !changed.empty()) {
        fail("a training step's loss has changed since it was captured, at ", changed,
             ", and up to ", checked_every,
             " steps have replayed the old one. Call recapture() after such a ",
             "change, or keep a number that changes in a tensor on the GPU");
      }
      stages_->backward(loss);
      if (updates_) stages_->update();
    });
    loss = loss.detach();
    if (!graph_) {
      trace.forget_results();
      trace_ = std::move(trace);
      stepped_ = with_gradients(stages_->optimiser());
      ++warm_ups_;
    }
    return loss;
  }

  void capture(loss_function loss_of) {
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
    loss_trace trace;
    try {
      graph->capture([&] { launch_stages(loss_of, trace); });
    } catch (const c10::Error& refusal) {
      explain(refusal, trace.place());
    }
    trace.require_nothing_kept();
    if (const std::string changed = trace.difference(trace_); !changed.empty()) {
      fail_capture("its loss changes from step to step, at ", changed, ". Pass what changes as a ",
                   "tensor of the batch, or call recapture() after each change");
    }
    trace.forget_results();
    trace_ = std::move(trace);
    for (const Tensor& each : parameters) gradients_out_.push_back(each.grad());
    graph_ = std::move(graph);
  }

  void launch_stages(loss_function loss_of, loss_trace& trace) {
    const Tensor loss = traced_loss(loss_of, trace);
    loss_ = loss.detach().clone();
    stages_->backward(loss);
    if (!updates_) return;
    if (!stages_->fused().is_steady()) {
      fail_capture(
          "a weight is sparse, complex or listed twice, or has a sparse gradient. Use dense ones");
    }
    stages_->launch_update();
  }

  /// Only running out of memory keeps its words, by which the pool knows it.
  [[noreturn]] static void explain(const c10::Error& refusal, const std::string& place) {
    if (classify_torch_error(refusal) == fault::device_memory) throw;
    std::string_view text = refusal.what_without_backtrace();
    if (text.find("synchronizing") != std::string_view::npos) {
      fail_capture(place,
                   " waits for the GPU, as item() and indexing with a mask do. Move that out ",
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
  int stale_traces_ = 0;  // in a row
  std::uint64_t replays_ = 0;
  std::set<std::size_t> written_;  // the tensors of the batch that the loss changes in place
  parameter_flags stepped_;
  frozen_values frozen_;
  loss_trace trace_;  // of the graph, or else of the last warm-up
  std::unique_ptr<cuda_graph> graph_;

  // Where the graph reads and writes. The gradients are by parameter, and may be undefined.
  std::vector<Tensor> batch_;
  std::vector<Tensor> gradients_in_;
  std::vector<Tensor> gradients_out_;
  Tensor loss_;
};

}  // namespace drover::detail::steps

#endif
