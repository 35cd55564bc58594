#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <typeinfo>

#include <drover/device/detail/cuda_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/this_process.hpp>
#include <drover/pool/detail/wire/framework.hpp>
#include <drover/pool/detail/wire/protocol.hpp>
#include <drover/pool/task_error.hpp>

namespace drover::detail {

inline void flush_streams() {
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
}

/// Describes the exception that is being handled.
inline protocol::thrown describe_current_exception() {
  protocol::thrown result{.type = "an unknown exception", .message = "", .cause = fault::none};
  if (const std::type_info* type = abi::__cxa_current_exception_type()) {
    const std::unique_ptr<char, void (*)(void*)> name(
        abi::__cxa_demangle(type->name(), nullptr, nullptr, nullptr), std::free);
    result.type = name ? name.get() : type->name();
  }
  try {
    throw;
  } catch (const std::exception& e) {
    result.message = e.what();
    if (framework().classify != nullptr) result.cause = framework().classify(e);
    if (framework().refused_bytes != nullptr) result.refused_bytes = framework().refused_bytes(e);
    if (const auto* own = dynamic_cast<const cuda_error*>(&e);
        own != nullptr && result.cause == fault::none) {
      result.cause = own->is_out_of_memory() ? fault::device_memory : fault::device;
    }
    if (dynamic_cast<const std::bad_alloc*>(&e) != nullptr ||
        dynamic_cast<const out_of_memory*>(&e) != nullptr) {
      result.cause = fault::host_memory;
    }
  } catch (const char* text) {
    result.message = text;
  } catch (const std::string& text) {
    result.message = text;
  } catch (...) {  // NOLINT(bugprone-empty-catch): its type is all that can be known
  }
  return result;
}

/// Runs `action` and describes what it threw, if anything.
template <class Action>
std::optional<protocol::thrown> guarded(Action action) {
  try {
    action();
    return std::nullopt;
  } catch (...) {
    return describe_current_exception();
  }
}

/// For the end of a task. If it forked and this is the child, which has returned or thrown where it
/// should have exited, that happens now: otherwise it would answer for its parent.
inline void exit_if_forked(home_process runner,
                           const std::optional<protocol::thrown>& thrown) noexcept {
  if (runner.is_here()) return;
  if (thrown) notice("a process that a task forked threw ", thrown->type, ": ", thrown->message);
  std::fflush(stdout);
  ::_exit(thrown ? EXIT_FAILURE : EXIT_SUCCESS);
}

/// The record of a task whose arguments, result or message could not be copied.
inline failure_record no_room_for_message() {
  return {.kind = failure::out_of_memory,
          .summary = "ran out of memory",
          .message =
              "there was no room for a copy of the values that it sends or is sent. Pass "
              "large data as a shared_tensor, or raise `ulimit -v`."};
}

inline failure_record record_of(const protocol::thrown& thrown) {
  if (thrown.cause == fault::none || thrown.cause == fault::device) {
    return {
        .kind = failure::exception, .summary = "threw " + thrown.type, .message = thrown.message};
  }
  return {
      .kind = failure::out_of_memory, .summary = "ran out of memory", .message = thrown.message};
}

}  // namespace drover::detail
