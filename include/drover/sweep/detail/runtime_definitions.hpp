#pragma once

#include <utility>

#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/conductor.hpp>

namespace drover::detail::trials {

// NOLINTNEXTLINE(misc-definitions-in-headers): inline, or else included by one source
DROVER_RUNTIME account conduct(const sweep_options& options, identity sweep, config_supply supply,
                               stage pool) {
  return conductor(options, std::move(sweep), std::move(supply), std::move(pool)).run();
}

}  // namespace drover::detail::trials
