#pragma once

// Typed tasks in supervised processes.

#include <drover/cpus.hpp>
#include <drover/error.hpp>
#include <drover/pool/channel.hpp>
#include <drover/pool/codec.hpp>
#include <drover/pool/completion_queue.hpp>
#include <drover/pool/future.hpp>
#include <drover/pool/gang.hpp>
#include <drover/pool/init.hpp>
#include <drover/pool/launch.hpp>
#include <drover/pool/options.hpp>
#include <drover/pool/process_pool.hpp>
#include <drover/pool/reduction.hpp>
#include <drover/pool/task_error.hpp>
#include <drover/pool/this_task.hpp>

#ifndef DROVER_SEPARATE_COMPILATION  // which keeps Asio out of sources that do not ask for it
#include <drover/pool/async.hpp>
#endif
