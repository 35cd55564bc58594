#pragma once

// Every implementation file, for a program that compiles them once: define
// DROVER_SEPARATE_COMPILATION in every source, and include this in exactly one.

#include <drover/arena/detail/impl/block.ipp>
#include <drover/arena/detail/impl/layout.ipp>
#include <drover/arena/impl/arena.ipp>
#include <drover/arena/impl/ragged_tensor.ipp>
#include <drover/arena/impl/save.ipp>
#include <drover/arena/impl/writable_tensor.ipp>
#include <drover/impl/cpus.ipp>
#include <drover/io/detail/impl/tensor_file.ipp>
#include <drover/kernels/impl/recurrent_forms.ipp>
#include <drover/os/impl/text.ipp>
#include <drover/pool/detail/gang/impl/collectives.ipp>
#include <drover/pool/detail/gang/impl/gang_board.ipp>
#include <drover/pool/detail/gang/impl/gang_watch.ipp>
#include <drover/pool/detail/parent/impl/pool_core.ipp>
#include <drover/pool/detail/scheduling/impl/placement.ipp>
#include <drover/pool/detail/task/impl/channel_queue.ipp>
#include <drover/pool/detail/task/impl/pool_config.ipp>
#include <drover/pool/detail/task/impl/task.ipp>
#include <drover/pool/detail/wire/impl/function_id.ipp>
#include <drover/pool/detail/wire/impl/parcel.ipp>
#include <drover/pool/detail/wire/impl/serialize_tensors.ipp>
#include <drover/pool/impl/init.ipp>
#include <drover/pool/impl/launch.ipp>
#include <drover/pool/impl/task_error.ipp>
#include <drover/prefetch/detail/impl/cell_cache.ipp>
#include <drover/prefetch/detail/impl/cursor.ipp>
#include <drover/prefetch/detail/impl/feed_client.ipp>
#include <drover/prefetch/detail/impl/gather.ipp>
#include <drover/prefetch/detail/impl/pipeline.ipp>
#include <drover/prefetch/detail/impl/recipe.ipp>
#include <drover/prefetch/detail/impl/ring.ipp>
#include <drover/prefetch/impl/gaussian_noise.ipp>
#include <drover/prefetch/impl/normalize.ipp>
#include <drover/prefetch/impl/padded.ipp>
#include <drover/prefetch/impl/rows.ipp>
#include <drover/prefetch/impl/weighted.ipp>
#include <drover/prefetch/impl/windows.ipp>
#include <drover/sweep/detail/store/impl/json.ipp>
#include <drover/sweep/detail/store/impl/plain_values.ipp>
#include <drover/sweep/detail/trial/impl/trial_state.ipp>
#include <drover/sweep/detail/trial/impl/trial_task.ipp>
#include <drover/sweep/impl/sweep.ipp>
#include <drover/sweep/impl/trial.ipp>
