#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/os/signals.hpp>
#include <drover/sweep/detail/report/wording.hpp>

namespace drover::detail::trials {

/// Standard error, as lines that scroll and, on a terminal, a frame that stays below them.
class terminal {
 public:
  struct extent {
    std::size_t columns = 80;
    std::size_t rows = 24;
  };

  [[nodiscard]] bool live() const noexcept { return live_; }

  [[nodiscard]] static extent size() noexcept {
    winsize window{};
    if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) return {};
    return {.columns = window.ws_col, .rows = window.ws_row};
  }

  /// Prints whole lines in place of the frame.
  void print(const std::string& lines) {
    write(framed_ ? "\r\x1b[J" + lines : lines);
    framed_ = false;
  }

  /// The cursor rests at the frame's top, so that whatever else is printed overwrites the frame and
  /// is never erased with it. Long lines are cut, not wrapped.
  void frame(const std::vector<std::string>& lines) {
    std::string text = "\r\x1b[?7l";
    for (const std::string& line : lines) text += "\x1b[K" + clipped(line, size().columns) + '\n';
    write(concat(text, "\x1b[J\x1b[?7h\x1b[", lines.size(), 'A'));
    framed_ = true;
  }

 private:
  static bool is_capable() {
    const char* const kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe)
    return ::isatty(STDERR_FILENO) != 0 && kind != nullptr && std::string_view(kind) != "dumb";
  }

  /// A reader that has gone must not end the sweep, so this thread swallows the SIGPIPE.
  static void write(std::string_view text) {
    const blocked_signals broken_pipe(SIGPIPE);
    if (!write_all(STDERR_FILENO, text)) discard_pending(SIGPIPE);
  }

  bool live_ = is_capable();
  bool framed_ = false;
};

}  // namespace drover::detail::trials
