#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include <drover/io/metadata.hpp>
#include <drover/os/error.hpp>
#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/options.hpp>

// What passes between a trial, the sweep that runs it and whatever writes its checkpoints.
namespace drover::detail::trials {

struct trial_order {
  std::size_t number = 0;
  std::size_t earlier_attempts = 0;
  std::uint64_t seed = 0;
  std::string config{};  ///< as JSON
  std::string owner{};   ///< marks the checkpoints of this config on this data
  std::filesystem::path folder{};
  objective goal{};
  std::optional<asha> halving{};
  int patience = 0;
};

/// Takes news to the sweep. For news with a rung, returns whether the trial goes on.
using news_line = std::function<bool(const progress_record&)>;

enum class save_kind : std::uint8_t { best_model, between_epochs, mid_epoch };

/// Writes one safetensors file, atomically, with `notes` among its metadata.
using checkpoint_writer = std::function<void(const std::filesystem::path&, save_kind, metadata)>;

/// Unwinds a trial that has been asked to stop. It is no `std::exception`, so that a training
/// function's own handlers let it pass.
struct DROVER_VISIBLE interruption {};

}  // namespace drover::detail::trials
