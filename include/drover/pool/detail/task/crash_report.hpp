#pragma once

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/child.hpp>
#include <drover/os/text.hpp>
#include <drover/pool/detail/task/stack_frame.hpp>
#include <drover/pool/detail/wire/status_page.hpp>

// Reads what the crash handler left behind.
namespace drover::detail {

struct crash_report {
  int signal = 0;  ///< zero if the worker did not crash
  std::string explanation;
  std::vector<stack_frame> frames;
};

struct mapped_range {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::string_view permissions;
  std::string_view path;
};

inline std::vector<mapped_range> parse_memory_map(std::string_view text) {
  std::vector<mapped_range> ranges;
  for (const std::string_view line : split(text, "\n")) {
    const auto fields = split(line, " ");  // range permissions offset device inode path
    if (fields.size() < 5) continue;
    ranges.push_back(
        {.begin = leading_number(fields[0], 16).value_or(0),
         .end = leading_number(fields[0].substr(fields[0].find('-') + 1), 16).value_or(0),
         .permissions = fields[1],
         .path = line.substr(std::min(line.find_first_of("/["), line.size()))});
  }
  return ranges;
}

inline std::string explain_fault(int signal, const mapped_range& where) {
  if (signal == SIGSEGV && where.permissions == "r--s") {
    return "it wrote to a frozen shared tensor, which is read-only. Change a copy (clone() in "
           "LibTorch), or pass a writable_tensor.";
  }
  if (signal == SIGBUS && where.path.starts_with("/dev/shm/")) {
    return concat("/dev/shm has no free page for ", where.path,
                  ". drover keeps nothing there, but LLVM's OpenMP needs one page to start: "
                  "enlarge /dev/shm or remove files from it.");
  }
  if (signal == SIGBUS && where.path.starts_with('/')) {
    return concat(where.path, " was shortened, or its disk failed, while it was mapped.");
  }
  return "";
}

/// The worker must have been reaped. Nothing on its page is trusted.
inline crash_report read_crash_report(const status_page& page) {
  crash_report report{.signal = page->crash_signal, .explanation = "", .frames = {}};
  if (report.signal == 0) return report;
  const auto text = page.map_text();
  const auto ranges = parse_memory_map({text.data(), std::min(page->map_size, text.size())});
  const auto range_at = [&](std::uintptr_t address) {
    return std::ranges::find_if(
        ranges, [&](const auto& r) { return r.begin <= address && address < r.end; });
  };
  if (const auto at = range_at(reinterpret_cast<std::uintptr_t>(page->fault_address));
      at != ranges.end()) {
    report.explanation = explain_fault(report.signal, *at);
  }

  const auto count = std::min(static_cast<std::size_t>(page->frame_count), page->frames.size());
  for (std::size_t i = 0; i < count; ++i) {
    auto address = reinterpret_cast<std::uintptr_t>(page->frames.at(i));
    if (address == page->crash_point) {
      report.frames.clear();  // those were the handler's own
    } else {
      --address;  // a return address belongs to the line after the call
    }
    stack_frame frame{.module = "", .address = address, .module_base = 0};
    if (const auto at = range_at(address); at != ranges.end()) {
      frame.module = at->path;
      frame.module_base = std::ranges::find(ranges, at->path, &mapped_range::path)->begin;
    }
    report.frames.push_back(std::move(frame));
  }
  return report;
}

/// Position-independent code is described by offsets, and other code by absolute addresses.
inline std::uintptr_t address_in_file(const stack_frame& frame) {
  Elf64_Ehdr header{};
  const unique_fd file(::open(frame.module.c_str(), O_RDONLY | O_CLOEXEC));
  const bool absolute = ::read(file.get(), &header, sizeof header) > 0 && header.e_type == ET_EXEC;
  return absolute ? frame.address : frame.address - frame.module_base;
}

/// For each address that `addr2line` can name, "function at file:line", innermost inlined first.
inline std::map<std::uintptr_t, std::vector<std::string>> look_up(
    const std::string& module, const std::vector<std::uintptr_t>& addresses) {
  const char* const chosen = std::getenv("ADDR2LINE");  // NOLINT(concurrency-mt-unsafe)
  const std::string tool = chosen != nullptr && *chosen != '\0' ? chosen : "addr2line";
  std::vector<std::string> arguments{tool, "-aCfi", "-e", module};
  for (const std::uintptr_t address : addresses)
    arguments.push_back(concat("0x", std::hex, address));
  std::string text;
  try {
    pipe_ends pipe = make_pipe();
    const unique_fd nowhere =
        checked_fd(::open("/dev/null", O_WRONLY | O_CLOEXEC), "open /dev/null");
    const pid_t child = spawn({.program = tool,
                               .arguments = arguments,
                               .environment = environment_with({}),
                               .descriptors = {pipe.write.get(), nowhere.get()}});
    pipe.write = {};
    text = read_all(pipe.read.get());
    reap(child);
  } catch (const error&) {
    return {};
  }

  std::map<std::uintptr_t, std::vector<std::string>> names;
  const auto lines = split(text, "\n");  // an address, then pairs of function and file:line
  std::uintptr_t address = 0;
  for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
    if (lines[i].starts_with("0x")) {
      address = leading_number(lines[i].substr(2), 16).value_or(0);
      continue;
    }
    const std::string_view function = lines[i];
    const std::string_view line = lines[++i];
    if (function == "??") continue;
    const bool located = !line.starts_with("??") && !line.ends_with('?');
    names[address].push_back(located ? concat(function, " at ", line.substr(0, line.find(" (disc")))
                                     : concat(function, " in ", module));
  }
  return names;
}

/// One frame a line, down to where drover called the task. Slow: it runs `addr2line`.
inline std::string format_stack_trace(const std::vector<stack_frame>& frames) {
  std::map<std::string, std::vector<std::uintptr_t>> wanted;
  for (const stack_frame& frame : frames) wanted[frame.module].push_back(address_in_file(frame));
  std::map<std::string, std::map<std::uintptr_t, std::vector<std::string>>> known;
  for (const auto& [module, addresses] : wanted) {
    if (module.starts_with('/')) known[module] = look_up(module, addresses);
  }

  std::string text;
  int depth = 0;
  for (const stack_frame& frame : frames) {
    const std::uintptr_t address = address_in_file(frame);
    std::vector<std::string> names = known[frame.module][address];
    if (names.empty()) names.push_back(concat(frame.module, "+0x", std::hex, address));
    for (const std::string& name : names) {
      const bool ours = name.find("drover::detail::binding<") != std::string::npos ||
                        name.find("/pool/detail/wire/signature.hpp") != std::string::npos;
      if (ours && depth > 0) return text;
      text += concat('#', depth++, ' ', name, '\n');
    }
  }
  return text;
}

}  // namespace drover::detail
