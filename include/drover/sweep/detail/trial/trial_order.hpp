#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <drover/arena/save.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/trial_history.hpp>

// What passes between a trial, the sweep that runs it and whatever writes its checkpoints.
namespace drover::detail::trials {

struct trial_order {
  std::size_t number = 0;
  int repeat = 0;
  std::size_t earlier_attempts = 0;
  /// How many reports the sweep has from a pause, and need not be sent again.
  std::size_t reports_known = 0;
  std::uint64_t seed = 0;
  std::string config{};  ///< as JSON
  std::string owner{};   ///< marks the checkpoints of this config on this data
  std::filesystem::path folder{};
  objective goal{};
  std::vector<std::string> other_metrics{};  ///< that the sweep weighs or bounds
  bool judged = false;                       ///< whether it must ask if it goes on
  bool may_fork = false;  ///< whether other trials may start from its checkpoints
  /// Where a fork starts from; empty for any other trial.
  std::filesystem::path snapshot{};
  std::optional<extension> longer{};
  /// Whether the function returns something that a `return` may move out of a kept variable.
  bool returns_object = false;
  /// If it is not zero, the function runs only as far as this loop over epochs, to tell its total.
  int probed_loop = 0;
};

inline constexpr std::size_t most_members = 4096;

/// The trials that one task trains. A function that takes a `trial` has a group of one.
struct group_order {
  std::vector<trial_order> members{};
  std::uint64_t seed = 0;  ///< for what the members have in common
  bool resizable = false;  ///< whether it may ask to be made smaller
};

/// The sweep's answer to a trial that has reported its metric and ended an epoch.
struct ruling {
  /// Of several rules' answers, the greatest holds.
  enum class action : std::uint8_t { go_on, pause, stop };

  action what = action::go_on;
  int ask_from = std::numeric_limits<int>::max();  ///< the count of epochs at which to ask again
};

/// What a group tells the sweep at one time.
struct bulletin {
  std::vector<progress_record> news{};
  std::vector<std::size_t> asking{};  ///< the trials that wait for a ruling on it
  bool last = false;
  bool restored = false;  ///< whether its reports are those of a checkpoint
};

/// Takes a bulletin to the sweep, and returns a ruling for each trial that asks.
using news_line = std::function<std::vector<ruling>(const bulletin&)>;

enum class save_kind : std::uint8_t { best_model, between_epochs, mid_epoch };

/// The tensors of one file, which lie in memory that `owner` keeps.
struct checkpoint_contents {
  std::vector<named_ref> tensors{};
  std::shared_ptr<void> owner{};
  /// A digest of the part that belongs to a whole group, and not to this member.
  std::uint64_t common = 0;
  metadata notes{};  ///< for a model's file
};

/// What a restore is told beside its file.
struct restore_request {
  int loop = 0;  ///< in which of the loops over epochs the trial was, or 0
  /// For a fork: puts its own settings into the values that the file has. Empty otherwise.
  std::function<void(json& values)> amend{};
};

/// How a trial reaches the variables that it keeps.
struct kept_variables {
  std::function<checkpoint_contents(save_kind)> gather{};
  std::function<void(const tensor_file&, const restore_request&)> restore{};
  /// Their values as the function made them. It is called before any restore, or not at all.
  std::function<json()> initial{};
  /// These three may be empty. The first is called when a resumed trial has reached the loop that
  /// it was in, and the last says whether the code that now runs had run by the checkpoint's time.
  std::function<void()> loop_resumes{};
  std::function<void()> epoch_begins{};
  std::function<bool()> repeating{};
  /// Whether a trial that was saved now, within an epoch, would come back to this place. It may be
  /// empty, for yes.
  std::function<bool()> resumable{};
  /// Whether they will tell the trial before they go, by `detach`.
  bool announce_their_end = false;
  /// Whether the model that they give is always the best so far. It is then written with each
  /// checkpoint, and not at each report.
  bool keep_their_best = false;
};

/// Where a trial is in its function.
struct trial_place {
  int epochs = 0;
  int planned = 0;
  int loop = 0;  ///< which of the function's loops over epochs, from 1
  bool mid_epoch = false;
  bool left_early = false;  ///< by a `break`
  bool pruned = false;
};

/// Unwinds a trial that has been asked to stop or pause. It is no `std::exception`, so that a
/// training function's own handlers let it pass.
struct DROVER_VISIBLE interruption {};

}  // namespace drover::detail::trials
