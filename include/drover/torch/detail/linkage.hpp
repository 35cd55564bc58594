#pragma once

#include <drover/os/linkage.hpp>

/// As `DROVER_RUNTIME`, for a function that needs LibTorch. Those are compiled once through
/// torch_runtime.hpp.
#ifdef DROVER_SEPARATE_TORCH
#define DROVER_TORCH_RUNTIME DROVER_VISIBLE
#else
#define DROVER_TORCH_RUNTIME inline
#endif
