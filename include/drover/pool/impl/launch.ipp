#pragma once

#include <algorithm>
#include <cstddef>

#include <drover/pool/launch.hpp>

namespace drover::detail {

std::size_t gang_size(const pool_core& pool, const gang_options& options) {
  const std::size_t workers = pool.config().options.workers;
  const std::size_t gpus = options.own_gpu ? pool.config().devices.gpus.size() : 0;
  const std::size_t most = gpus == 0 ? workers : std::min(workers, gpus);
  const std::size_t size = options.size == 0 ? most : options.size;
  if (size > workers) {
    fail("a gang of ", size, " needs as many workers, but the pool has ", workers,
         "; raise pool_options::workers");
  }
  if (size > most) {
    fail("a gang of ", size, " needs a GPU for each rank, but the pool has ", gpus,
         "; set own_gpu = false to let ranks share");
  }
  if (size > 1 && pool.config().runs_inline) {
    fail("DROVER_INLINE runs one task at a time, so it cannot run a gang of ", size,
         "; unset it, or debug with a gang of 1 or DROVER_PAUSE");
  }
  if (options.task.retries.value_or(0) > 0) {
    fail("a rank cannot be retried alone; leave retries unset, and launch the gang again");
  }
  return size;
}

}  // namespace drover::detail
