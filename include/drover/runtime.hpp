#pragma once

// The machinery of pools and sweeps, for a program that compiles it once: define
// DROVER_SEPARATE_COMPILATION in every source, and include this in exactly one.

#include <drover/pool/detail/runtime.hpp>
#include <drover/pool/detail/runtime_definitions.hpp>
#include <drover/sweep/detail/runtime.hpp>
#include <drover/sweep/detail/runtime_definitions.hpp>
