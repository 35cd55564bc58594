#pragma once

// How many CPUs a process may use.

#include <cstddef>

#include <drover/os/linkage.hpp>

namespace drover {

/// How many threads this process should keep busy. In a worker that is its `threads_per_worker`,
/// and elsewhere the least that affinity, cgroup quotas and Slurm allow. Thread-safe while no other
/// thread changes the environment.
[[nodiscard]] DROVER_RUNTIME std::size_t usable_cpus();

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/impl/cpus.ipp>
#endif
