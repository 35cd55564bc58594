#pragma once

// Batches made ahead of the training loop: sources, orders, transforms and the queue.

#include <drover/cpus.hpp>
#include <drover/error.hpp>
#include <drover/generator.hpp>
#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/batch_range.hpp>
#include <drover/prefetch/concatenated.hpp>
#include <drover/prefetch/cross_validation.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/orders.hpp>
#include <drover/prefetch/prefetch_queue.hpp>
#include <drover/prefetch/queue_types.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/shared_feed.hpp>
#include <drover/prefetch/side_by_side.hpp>
#include <drover/prefetch/source.hpp>
#include <drover/prefetch/subset.hpp>
#include <drover/prefetch/to_device.hpp>
#include <drover/prefetch/transforms.hpp>
#include <drover/prefetch/windows.hpp>
