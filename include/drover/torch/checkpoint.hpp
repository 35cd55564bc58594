#pragma once

#include <exception>

#include <drover/sweep/trial.hpp>
#include <drover/torch/detail/checkpoint/part_list.hpp>

namespace drover {

/// All that a trial needs in order to continue exactly, saved as one file:
///
///     drover::checkpoint state{trial, net, adam, batches};
///
/// A part is a module or a pointer to one; a TorchScript module; any optimiser of LibTorch's or
/// drover's, or a `training_step`, which includes its optimiser; an `LRScheduler` or any schedule
/// of drover's; a `prefetch_queue`; an `at::Generator`; or any value that a trial could return,
/// such as a tensor or a container of them. LibTorch's default generators are always included. The
/// parts must outlive the checkpoint. The end of each batch of a queue becomes an interruption
/// point of the trial.
class checkpoint {
 public:
  /// Restores the parts if the trial has run before, so create it last, just before the epochs.
  /// Throws `error` for a part that cannot be saved, and `file_error`, which names what is wrong,
  /// if the file does not fit the parts.
  template <class... Parts>
  explicit checkpoint(trial& running, Parts&... parts)
      : trial_(&running), parts_(detail::trials::trial_access::state_of(running)) {
    (parts_.add(parts), ...);
    resumed_ = parts_.attach();
  }
  checkpoint(const checkpoint&) = delete;
  checkpoint& operator=(const checkpoint&) = delete;

  /// If the trial has not reported the sweep's metric, the weights as they are now are its model.
  ~checkpoint() {
    detail::trials::trial_access::state_of(*trial_).detach(std::uncaught_exceptions() == 0);
  }

  /// Whether there was anything to restore. In a resumed trial, what the code before the epochs
  /// does to the parts is undone, since the checkpoint has its effect already. After this call it
  /// stands.
  [[nodiscard]] bool resumed() const {
    parts_.keep_changes();
    return resumed_;
  }

  /// As `trial::save` and `trial::save_mid_epoch`.
  void save() { trial_->save(); }
  void save_mid_epoch() { trial_->save_mid_epoch(); }

 private:
  trial* trial_;
  mutable detail::trials::part_list parts_;
  bool resumed_ = false;
};

}  // namespace drover
