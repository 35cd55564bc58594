#pragma once

// The only way into the conductor, and so into the journal, the display and the reports.

#ifdef DROVER_SEPARATE_COMPILATION

#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/agenda.hpp>
#include <drover/sweep/detail/stage.hpp>
#include <drover/sweep/options.hpp>

namespace drover::detail::trials {

DROVER_RUNTIME account conduct(const sweep_options& options, identity sweep, config_supply supply,
                               stage pool);

}  // namespace drover::detail::trials

#else
#include <drover/sweep/detail/runtime_definitions.hpp>
#endif
