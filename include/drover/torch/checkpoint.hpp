#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <ATen/Context.h>

#include <drover/os/on_release.hpp>
#include <drover/sweep/trial.hpp>
#include <drover/torch/detail/checkpoint_parts.hpp>
#include <drover/torch/device.hpp>
#include <drover/torch/state_dict.hpp>

namespace drover {

/// All that a trial needs in order to continue exactly, saved as one file:
///
///     drover::checkpoint state{trial, net, adam, batches};
///
/// A part is a module or a pointer to one; SGD, Adam, AdamW or RMSprop; an `LRScheduler` or
/// any schedule of drover's; a `prefetch_queue`; an `at::Generator`; a tensor; or any value that a
/// trial could return.
/// LibTorch's default generators are always included. The parts must outlive the checkpoint.
/// The end of each batch of a queue becomes an interruption point of the trial.
class checkpoint {
 public:
  /// Restores the parts if the trial has run before, so create it last, just before the epochs.
  /// Throws `file_error`, which names what is wrong, if the file does not fit them.
  template <class... Parts>
  explicit checkpoint(trial& running, Parts&... parts) : trial_(&running) {
    (add(parts), ...);
    // Last, in case restoring another part draws a number.
    add(cpu_generator_);
    if (torch_device().is_cuda()) {
      gpu_generator_ = at::globalContext().defaultGenerator(torch_device());
    }
    resumed_ = detail::trials::trial_access::state_of(running).attach(
        std::bind_front(&checkpoint::write, this),
        [this](const detail::tensor_file& file) { restore(file); });
    if (resumed_) resumed_epoch_ = detail::trials::trial_access::state_of(running).epoch();
  }
  checkpoint(const checkpoint&) = delete;
  checkpoint& operator=(const checkpoint&) = delete;
  ~checkpoint() { detail::trials::trial_access::state_of(*trial_).detach(); }

  [[nodiscard]] bool resumed() const noexcept { return resumed_; }

  /// As `trial::save` and `trial::save_mid_epoch`.
  void save() { trial_->save(); }
  void save_mid_epoch() { trial_->save_mid_epoch(); }

 private:
  using json = detail::trials::json;
  using part_slot = detail::trials::part_slot;
  using save_kind = detail::trials::save_kind;

  struct part {
    part_slot slot;
    bool is_model = false;
    std::function<json(const part_slot&)> save;
    std::function<void(const part_slot&, const json&)> restore;
  };

  template <class T>
  void add(T& thing) {
    using namespace detail::trials;
    part_slot slot{.prefix = detail::concat("drover/", parts_.size(), '/')};
    if (model_part<T> && models_++ > 0) slot.model_prefix = detail::concat("model", models_, '/');
    parts_.push_back({.slot = std::move(slot),
                      .is_model = model_part<T>,
                      .save = [&](const part_slot& to) { return save_part(to, thing); },
                      .restore = [&](const part_slot& from,
                                     const json& saved) { restore_part(from, thing, saved); }});
    if constexpr (queue_part<T>) watch(thing);
  }

  /// A resumed epoch skips batches in its first pass over a queue, so a later pass, to measure the
  /// training error say, is no place to stop.
  template <class Queue>
  void watch(Queue& queue) {
    parts_.back().restore = [this, &queue](const part_slot& from, const json& saved) {
      detail::trials::restore_part(from, queue, saved);
      resumed_at_ = queue.position();
    };
    queue.between_batches([this, &queue, epoch = -1, expected = queue_position()]() mutable {
      auto& state = detail::trials::trial_access::state_of(*trial_);
      if (!state.in_epoch()) return;
      if (std::exchange(epoch, state.epoch()) != state.epoch()) {
        // If the resumed pass had no batch left, the first that is seen belongs to a later one.
        const bool resuming = epoch == resumed_epoch_ && resumed_at_.batches > 0;
        expected = resuming ? queue_position{.epoch = resumed_at_.epoch,
                                             .batches = resumed_at_.batches + 1}
                            : queue.position();
      }
      if (queue.position() != expected) {
        expected.batches = -1;
        return;
      }
      ++expected.batches;
      state.interruption_point();
    });
    hooks_.push_back(detail::on_release([&queue] { queue.between_batches({}); }));
  }

  void write(const std::filesystem::path& path, save_kind kind, const metadata& notes) {
    tensor_dict tensors;
    json values = detail::trials::json_array();
    for (part& each : parts_) {
      each.slot.tensors = &tensors;
      each.slot.kind = kind;
      if (kind != save_kind::best_model || each.is_model)
        detail::trials::add_item(values, each.save(each.slot));
    }
    std::string text = detail::trials::json_text(values);
    if (kind != save_kind::best_model) {
      tensors[detail::trials::values_tensor] =
          torch::from_blob(text.data(), {std::ssize(text)}, torch::kUInt8);
      if (gpu_generator_.defined()) {
        detail::trials::save_part({.tensors = &tensors, .prefix = gpu_prefix}, gpu_generator_);
      }
    }
    save_state_dict(path, tensors, notes);
  }

  void restore(const detail::tensor_file& file) {
    const json values = detail::trials::read_values(file, parts_.size());
    tensor_dict tensors = read_state_dict(file.path());
    for (std::size_t i = 0; i != parts_.size(); ++i) {
      parts_[i].slot.tensors = &tensors;
      parts_[i].restore(parts_[i].slot, detail::trials::item_of(values, i));
    }
    // A trial may move between a GPU and the CPU, though not exactly.
    const part_slot gpu{.tensors = &tensors, .prefix = gpu_prefix};
    if (gpu_generator_.defined() && gpu.get("state").defined()) {
      detail::trials::restore_part(gpu, gpu_generator_, detail::trials::json_null());
    }
  }

  static constexpr const char* gpu_prefix = "drover/cuda/";

  trial* trial_;
  at::Generator cpu_generator_ = at::globalContext().defaultGenerator(torch::kCPU);
  at::Generator gpu_generator_;
  std::vector<part> parts_;
  std::vector<std::shared_ptr<void>> hooks_;
  std::size_t models_ = 0;
  bool resumed_ = false;
  int resumed_epoch_ = -1;
  queue_position resumed_at_;
};

}  // namespace drover
