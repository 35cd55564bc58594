#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <drover/device/gpu.hpp>
#include <drover/os/file_location.hpp>
#include <drover/pool/detail/wire/framework.hpp>
#include <drover/pool/detail/wire/function_id.hpp>
#include <drover/pool/detail/wire/ids.hpp>
#include <drover/pool/detail/wire/parcel.hpp>

// Every message between the parent, the fork server and the workers.
namespace drover::detail::protocol {

/// A resource in a message. A worker, which can only hand back a loan, leaves the range empty.
struct handle {
  loan_id loan = 0;
  resource_kind kind = resource_kind::frozen_block;
  std::uint64_t segment = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// A `parcel` in a message.
struct package {
  std::string bytes;
  std::vector<handle> handles;
};

// Parent to fork server.

/// Comes with the worker's output pipe, error pipe, socket and status page.
struct spawn {
  worker_id worker = 0;
  std::vector<std::string> environment;
};
struct kill {
  worker_id worker = 0;
};
using to_server = std::variant<spawn, kill>;

// Fork server to parent.

struct listening {};
struct spawned {
  worker_id worker = 0;
  pid_t pid = 0;
};
struct not_spawned {
  worker_id worker = 0;
  std::string reason;
};
/// The worker has been reaped.
struct exited {
  worker_id worker = 0;
  int status = 0;
};
using from_server = std::variant<listening, spawned, not_spawned, exited>;

// Parent to worker. The parent shuts the socket to dismiss it.

/// Task 0 is the set-up function.
struct run {
  task_id task = 0;
  std::uint64_t ticket = 0;  ///< counts this worker's runs
  function_id function{};
  package arguments{};
  std::uint64_t seed = 0;
  std::uint64_t attempt = 0;
  std::uint64_t device_cap = 0;
  bool pause = false;
};
/// Always the first message. `finished` answers it, as it does each `run`.
struct configure {
  std::uint64_t threads = 1;
  std::optional<gpu> device;
};
/// Comes with the segment's descriptor, unless it has a location.
struct open_segment {
  std::uint64_t segment = 0;
  std::uint64_t size = 0;
  std::optional<file_location> location{};
};
struct close_segment {
  std::uint64_t segment = 0;
};
struct reply {
  std::uint64_t request = 0;
  answer status = answer::done;
  package contents;
};
using to_worker = std::variant<configure, run, open_segment, close_segment, reply>;

// Worker to parent.

struct thrown {
  std::string type;
  std::string message;
  fault cause = fault::none;
  std::uint64_t refused_bytes = 0;  ///< of the allocation that failed, if known
};
struct finished {
  std::optional<thrown> failure;
  package result;
  /// Sent with the result, so that the task's memory is free by the time its future is ready.
  std::vector<loan_id> returned;
  double seconds_taken = 0;
  bool terminated = false;  ///< the worker got SIGTERM, and will exit
};
struct give_back {
  loan_id loan = 0;
};
enum class operation : std::uint8_t { allocate, send, receive, close };
/// `subject` is a size in bytes for `allocate`, and otherwise the loan of a channel.
struct request {
  std::uint64_t id = 0;
  operation wanted = operation::allocate;
  std::uint64_t subject = 0;
  std::optional<double> timeout_seconds{};
  package contents{};
};
using from_worker = std::variant<finished, give_back, request>;

}  // namespace drover::detail::protocol
