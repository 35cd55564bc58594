#pragma once

// Batches made ahead of the training loop: sources, orders, transforms and the queue.

#include <drover/cpus.hpp>
#include <drover/error.hpp>
#include <drover/generator.hpp>
#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/batch_range.hpp>
#include <drover/prefetch/batch_tensor.hpp>
#include <drover/prefetch/block_shuffled.hpp>
#include <drover/prefetch/cast.hpp>
#include <drover/prefetch/concatenated.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/gaussian_noise.hpp>
#include <drover/prefetch/keep_on_host.hpp>
#include <drover/prefetch/normalize.hpp>
#include <drover/prefetch/order.hpp>
#include <drover/prefetch/padded.hpp>
#include <drover/prefetch/prefetch_queue.hpp>
#include <drover/prefetch/queue_options.hpp>
#include <drover/prefetch/queue_position.hpp>
#include <drover/prefetch/queue_stats.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/sample_error.hpp>
#include <drover/prefetch/sharded.hpp>
#include <drover/prefetch/shared_feed.hpp>
#include <drover/prefetch/side_by_side.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/splits.hpp>
#include <drover/prefetch/subset.hpp>
#include <drover/prefetch/to_device.hpp>
#include <drover/prefetch/transform.hpp>
#include <drover/prefetch/weighted.hpp>
#include <drover/prefetch/windows.hpp>
