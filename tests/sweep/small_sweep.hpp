#pragma once

// Sweeps of a few trials whose model is one number.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/os/descriptor.hpp>
#include <drover/os/on_release.hpp>
#include <drover/sweep.hpp>

#include "support/scratch.hpp"

namespace small_sweep {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using drover::trial_status;
using drover::detail::concat;

inline drover::sweep_options by_loss(const fs::path& dir) {
  return {.dir = dir, .minimize = "loss", .quiet = true};
}

template <auto Function, class Config = int, class... Arguments>
auto run_on(const drover::sweep_options& options, const std::vector<Config>& configs = {0},
            const Arguments&... arguments) {
  drover::process_pool pool{{.workers = 1, .threads_per_worker = 1, .handle_signals = false}};
  return drover::sweep<Function>(pool, configs, options, arguments...);
}

/// The first variable that a trial kept, from a file of its best model.
inline double model_in(const fs::path& path) {
  const drover::shared_tensor text = drover::arena().load(path, "drover/values");
  return std::stod(
      std::string(text.values<std::uint8_t>().begin() + 1, text.values<std::uint8_t>().end()));
}

inline bool first_attempt() { return drover::this_task::attempt() == 1; }

/// What this process prints on standard error during `action`.
template <class Action>
std::string said_during(Action action) {
  const support::scratch dir;
  const drover::detail::unique_fd before(::dup(STDERR_FILENO));
  const drover::detail::unique_fd file(::creat((dir / "said").c_str(), 0600));
  ::dup2(file.get(), STDERR_FILENO);
  const auto restore = drover::detail::on_release([&] { ::dup2(before.get(), STDERR_FILENO); });
  action();
  return drover::detail::read_text(dir / "said");
}

}  // namespace small_sweep
