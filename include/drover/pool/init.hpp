#pragma once

#include <drover/os/linkage.hpp>

namespace drover {

/// Call this first in `main`. In your own process it returns at once. A pool makes its workers
/// from a copy of the program in which the call never returns, so a worker sees only its arguments
/// and what ran before this line.
DROVER_RUNTIME void init(int argc, const char* const* argv);

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/impl/init.ipp>
#endif
