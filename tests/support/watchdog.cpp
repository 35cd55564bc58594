// Ends a test program whose current case hangs, and names the case. It uses no thread, so tests
// may fork.

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

#include <drover/os/forked_children.hpp>

namespace {

constexpr unsigned seconds_per_case = 240;
std::array<char, 512> verdict{};

void bark(int /*signal*/) {
  [[maybe_unused]] const auto written =
      ::write(STDERR_FILENO, verdict.data(), std::strlen(verdict.data()));
  ::_exit(124);
}

class watchdog : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& test) override {
    // An earlier case's fork may have left a descriptor, which must not count towards this one.
    drover::detail::process_wide<drover::detail::forked_children>().release_unread();
    std::snprintf(verdict.data(), verdict.size(), "watchdog: \"%s\" hangs\n", test.name.c_str());
    std::signal(SIGALRM, bark);
    ::alarm(seconds_per_case);
  }
  void testCaseEnded(const Catch::TestCaseStats& /*stats*/) override { ::alarm(0); }
};

}  // namespace

CATCH_REGISTER_LISTENER(watchdog)
