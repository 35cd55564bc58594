#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <drover/os/linkage.hpp>
#include <drover/os/splitmix.hpp>
#include <drover/pool/detail/scheduling/placement.hpp>
#include <drover/pool/detail/wire/signature.hpp>
#include <drover/pool/options.hpp>

namespace drover::detail {

/// A pool's options, checked and with every automatic choice made.
struct pool_config {
  pool_options options;
  placement devices;
  std::optional<call> setup;
  std::string paused_task;  ///< an id or a name
  bool runs_inline = false;
};

DROVER_RUNTIME void require_positive(const std::optional<seconds>& limit, const char* name);

DROVER_RUNTIME pool_config configure_pool(pool_options options, std::optional<call> setup,
                                          census_taker take_census);

/// Mixed twice, so that near pool seeds and near ids give unrelated seeds.
constexpr std::uint64_t derive_seed(std::uint64_t pool_seed, std::uint64_t task) noexcept {
  return splitmix::next(splitmix::next(pool_seed) + task);
}

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/task/impl/pool_config.ipp>
#endif
