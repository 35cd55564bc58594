#pragma once

// The cases do their work in workers, so this process never starts CUDA.

#include <cstddef>
#include <string>

#include <torch/torch.h>

#include <drover/device.hpp>
#include <drover/drover.hpp>
#include <drover/torch.hpp>

#include "rehearsal/card.hpp"
#include "support/catch_after_torch.hpp"
#include "support/error_of.hpp"

/// Skips the case if there is none.
inline drover::gpu first_card() {
  const auto all = drover::visible_gpus();
  if (all.empty()) SKIP("there is no GPU");
  return all.front();
}

inline drover::pool_options on_first_card(std::size_t workers = 1) {
  return {.workers = workers, .threads_per_worker = 1, .devices = first_card().uuid};
}

inline void require_rehearsal() {
  if (!simulator::in_use()) SKIP("this is a case for the simulated card");
}

using support::error_of;

/// The program that stacks.cpp kills.
int run_subject(const char* dir);
