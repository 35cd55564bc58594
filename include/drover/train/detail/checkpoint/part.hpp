#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <drover/sweep/detail/store/json.hpp>
#include <drover/train/detail/checkpoint/restored_table.hpp>
#include <drover/train/detail/checkpoint/tensor_table.hpp>

namespace drover::detail::trials {

/// Only the checkpoint of a member of a `drover::stack` has this tensor: its own values, as JSON
/// text.
inline constexpr const char* member_tensor = "drover/member";

struct save_context {
  save_kind kind = save_kind::between_epochs;
  tensor_table table;
  std::function<void(const std::string&)> warn;
};

/// A resumed trial runs some code again: what precedes its loop over epochs and, if it stopped
/// within a loop over batches, the start of that epoch. So its parts are restored before each such
/// stretch, and for good after the last, which undoes whatever that code did to them.
enum class restoring : std::uint8_t { before_epochs, before_batches, for_good };

struct restore_context {
  restoring when = restoring::for_good;
  bool again = false;  ///< the parts have been restored from this checkpoint already
  bool forks = false;  ///< it is another trial's
  restored_table table;
  std::function<void(const std::string&)> warn;
};

/// One of the things that a checkpoint holds. It puts its tensors in the table, under names that
/// start with its prefix, and returns the rest of its state as JSON.
class part {
 public:
  /// Parts are saved in this order, so that a tensor gets its name from the one that owns it.
  enum class stage : std::uint8_t { model, value, optimiser };

  explicit part(stage when) noexcept : stage_(when) {}
  part(const part&) = delete;
  part& operator=(const part&) = delete;
  virtual ~part() = default;

  [[nodiscard]] stage saved_with() const noexcept { return stage_; }

  virtual json save(save_context& to) = 0;
  /// Before the table is applied: checks that the saved part fits, and binds tensors.
  virtual void prepare(const json& /*saved*/, restored_table& /*table*/) {}
  virtual void restore(const json& saved, restore_context& from) = 0;
  virtual void restore_version_1(const json& saved, const tensor_dict& file) = 0;

  /// From the checkpoint of a member of a `drover::stack`, whose tensors have the names of
  /// version 1. `common` is what the members shared of this part, and `own` the rest.
  virtual void restore_stacked(const json& common, const json& own, const tensor_dict& file,
                               restore_context& /*from*/) {
    restore_version_1(common.is_null() ? own : common, file);
  }

  /// Whether the trial was saved within a loop over this part.
  [[nodiscard]] virtual bool was_in_loop(const json& /*saved*/) const { return false; }
  /// As `kept_variables::resumable`.
  [[nodiscard]] virtual bool resumable() const { return true; }
  /// A resumed trial has reached the loop over epochs that it was in.
  virtual void loop_resumes() {}
  virtual void epoch_begins() {}
  /// For an optimiser: the sum of its parameters while all its rates are 0, and otherwise NaN.
  [[nodiscard]] virtual double sum_if_idle() const { return 0; }
  /// Adds what belongs in the file of the best model.
  virtual void add_weights(tensor_dict& /*weights*/) {}

  std::string prefix;   ///< "drover/<position>/"
  bool shared = false;  ///< whether the members of a group must agree in it

 protected:
  /// A tensor of a file of version 1, with the device, dtype and layout of `like`, whose shape it
  /// must have. Undefined if there is none.
  [[nodiscard]] torch::Tensor stored_like(const tensor_dict& file, const std::string& name,
                                          const torch::Tensor& like) const {
    const auto found = file.find(prefix + name);
    if (found == file.end()) return {};
    if (found->second.sizes() != like.sizes()) {
      fail(found->first, " has shape ", shape_text(found->second.sizes().vec()), ", but ",
           shape_text(like.sizes().vec()), " is needed");
    }
    return torch::empty_like(like.detach()).copy_(found->second);
  }

 private:
  stage stage_;
};

}  // namespace drover::detail::trials
