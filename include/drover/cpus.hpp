#pragma once

// How many CPUs a process may use.

#include <cstddef>

#include <drover/os/linkage.hpp>

namespace drover {

/// How many threads this process should keep busy. In a worker that is its `threads_per_worker`,
/// and elsewhere the least that affinity, cgroup quotas and Slurm allow. Thread-safe while no other
/// thread changes the environment. If `OMP_PROC_BIND` has bound the main thread, all OpenMP's
/// places count. Workers do not inherit that binding. Slurm's limit is `SLURM_CPUS_PER_TASK`, or
/// else the task's share of `SLURM_CPUS_ON_NODE`. Memory is likewise limited by `SLURM_MEM_PER_CPU`
/// or `SLURM_MEM_PER_NODE`.
[[nodiscard]] DROVER_RUNTIME std::size_t usable_cpus();

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/impl/cpus.ipp>
#endif
