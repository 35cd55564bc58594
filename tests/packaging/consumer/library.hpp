// A shared library that hides its symbols, has tasks of its own, and uses its caller's pool.
#pragma once

#include <drover/drover.hpp>

/// The largest value of `x`, found by a worker.
[[gnu::visibility("default")]] float largest(drover::process_pool<>& pool,
                                             const drover::shared_tensor& x);

/// Runs a task that throws, so that a `task_error` leaves the library.
[[gnu::visibility("default")]] void run_failing_task(drover::process_pool<>& pool);
