#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <drover/pool/task_error.hpp>

namespace drover {

task_error::task_error(detail::failure_record record)
    : error(report(record)),
      record_(std::make_shared<const detail::failure_record>(std::move(record))) {}

std::string task_error::report(const detail::failure_record& r) {
  std::string text = detail::concat("task ", r.task, " (", r.name, ") ", r.summary);
  if (r.pid != 0) text += detail::concat(" in process ", r.pid);
  if (r.attempts > 1) text += detail::concat(", on attempt ", r.attempts);
  if (!r.message.empty()) text += ": " + r.message;
  const auto section = [&](std::string_view title, std::string_view body) {
    if (!body.empty()) text += detail::concat('\n', title);
    for (const auto line : detail::split(body, "\n")) text += detail::concat("\n  ", line);
  };
  section("stack trace:", r.stack_trace);
  section("last output:", r.output);
  return text;
}

}  // namespace drover
