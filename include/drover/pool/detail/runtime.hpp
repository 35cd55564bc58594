#pragma once

// The only ways into the supervisor, the fork server and the worker's loop.

#ifdef DROVER_SEPARATE_COMPILATION

#include <memory>
#include <string>

#include <drover/os/linkage.hpp>
#include <drover/pool/detail/pool_config.hpp>
#include <drover/pool/detail/task.hpp>

namespace drover::detail {

DROVER_RUNTIME std::shared_ptr<engine> start_engine(std::shared_ptr<const pool_config> config);
DROVER_RUNTIME void assume_role(const std::string& role);

}  // namespace drover::detail

#else
#include <drover/pool/detail/runtime_definitions.hpp>
#endif
