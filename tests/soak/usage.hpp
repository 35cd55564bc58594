#pragma once

// What processes hold, as the kernel and the allocator count it.

#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include <drover/os/descriptor.hpp>

namespace soak {

using drover::detail::concat;
using drover::detail::read_text;

/// None if the process has gone.
inline std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code gone;
  for (std::filesystem::directory_iterator thread(concat("/proc/", parent, "/task"), gone), end;
       thread != end; thread.increment(gone)) {
    const std::string text = read_text(thread->path() / "children");
    for (const auto child : drover::detail::split(text, " \n")) {
      children.push_back(std::stoi(std::string(child)));
    }
  }
  return children;
}

struct usage {
  std::int64_t processes = 0;
  std::int64_t memory = 0;  ///< resident bytes that no file backs
  std::int64_t mappings = 0;
  std::int64_t descriptors = 0;
  std::int64_t threads = 0;

  void add(pid_t pid) {
    const std::string folder = concat("/proc/", pid, '/');
    const auto entries = [&](const char* name) {
      return std::distance(std::filesystem::directory_iterator(folder + name), {});
    };
    const auto bytes = [totals = read_text(folder + "smaps_rollup")](const std::string& field) {
      const std::size_t at = totals.find(field);
      return at == std::string::npos ? 0 : 1024 * std::stoll(totals.substr(at + field.size()));
    };
    ++processes;
    memory += bytes("\nAnonymous:") + bytes("\nSwap:");
    mappings += std::ranges::count(read_text(folder + "maps"), '\n');
    descriptors += entries("fd");
    threads += entries("task");
  }

  void add_descendants(pid_t parent) {
    for (const pid_t child : children_of(parent)) {
      add(child);
      add_descendants(child);
    }
  }
};

/// Returns once this process has used next to no CPU for a tenth of a second.
inline void wait_until_idle() {
  for (std::clock_t before = 0; std::clock() - before > CLOCKS_PER_SEC / 100;) {
    before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

/// What this process has allocated and not freed.
inline std::int64_t heap_bytes() {
  const auto heap = ::mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// At most what a copy of this string allocates. A short one needs nothing.
inline std::int64_t heap_of_text(const std::string& text) {
  return text.size() <= std::string().capacity() ? 0 : std::ssize(text) + 24;
}

/// The pages in this process's memory files, whether or not an arena still counts them.
inline std::int64_t memory_file_bytes() {
  std::int64_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    struct stat status{};
    if (std::filesystem::read_symlink(entry, closed).native().starts_with("/memfd:") &&
        ::stat(entry.path().c_str(), &status) == 0) {
      bytes += status.st_blocks * 512;
    }
  }
  return bytes;
}

}  // namespace soak
