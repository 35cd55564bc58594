// Nameless memory: reserving, mapping, sealing and releasing it.

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <ctime>
#include <string>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/os/mapping.hpp>
#include <drover/os/memory_file.hpp>

#include "support/forked.hpp"

namespace {

using namespace drover::detail;
using Catch::Matchers::ContainsSubstring;

constexpr std::size_t mib = std::size_t{1} << 20U;

std::size_t resident(const unique_fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return static_cast<std::size_t>(status.st_blocks) * 512;
}

int refuse(int code) {
  errno = code;
  return -1;
}

std::atomic<int> ticks{0};

}  // namespace

TEST_CASE("memory has pages only between reserving and releasing them") {
  const unique_fd file = make_memory_file("test", 64 * mib);
  CHECK((::fcntl(file.get(), F_GETFD) & FD_CLOEXEC) != 0);
  CHECK(resident(file) == 0);
  CHECK(reserve_pages(file.get(), 2 * mib, 20 * mib) == 20 * mib);
  CHECK(resident(file) == 20 * mib);

  const mapping pages(file.get(), 2 * mib, mib, access::read_write);
  pages.data()[5] = std::byte{7};
  CHECK(release_pages(file.get(), 2 * mib, 20 * mib));
  CHECK(resident(file) == 0);
  CHECK(pages.data()[5] == std::byte{0});
}

TEST_CASE("a reservation keeps its progress when signals undo every large piece") {
  const unique_fd file = make_memory_file("test", 32 * mib);
  int calls = 0;
  std::size_t granted = 0;
  const auto interrupted = [&](int fd, int mode, off_t offset, off_t size) {
    if (++calls % 3 == 0 || size > 200'000) return refuse(EINTR);
    granted += static_cast<std::size_t>(size);
    return ::fallocate(fd, mode, offset, size);
  };
  CHECK(reserve_pages(file.get(), 0, 32 * mib, interrupted) == 32 * mib);
  CHECK(resident(file) == 32 * mib);
  CHECK(granted == 32 * mib);
}

TEST_CASE("a reservation finishes under a 1 ms interval timer") {
  const std::string outcome = support::forked([] {
    struct sigaction action{};  // without SA_RESTART
    action.sa_handler = [](int /*signal*/) { ++ticks; };
    ::sigaction(SIGUSR1, &action, nullptr);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGUSR1;
    timer_t timer{};
    const timespec period{.tv_sec = 0, .tv_nsec = 1'000'000};
    const itimerspec repeating{.it_interval = period, .it_value = period};
    ::timer_create(CLOCK_MONOTONIC, &event, &timer);
    ::timer_settime(timer, 0, &repeating, nullptr);

    const unique_fd file = make_memory_file("test", 512 * mib);
    reserve_pages(file.get(), 0, 512 * mib);
    ::timer_delete(timer);
    return concat(resident(file) / mib, " MiB, ", ticks > 0 ? "signalled" : "undisturbed");
  });
  CHECK(outcome == "512 MiB, signalled");
}

TEST_CASE("a reservation says how far it got when the kernel runs out") {
  const auto short_of_memory = [](int /*fd*/, int /*mode*/, off_t offset, off_t /*size*/) {
    return static_cast<std::size_t>(offset) < 16 * mib ? 0 : refuse(ENOMEM);
  };
  CHECK(reserve_pages(-1, 0, 64 * mib, short_of_memory) == 16 * mib);
  CHECK_THROWS_WITH(reserve_pages(-1, 0, mib), ContainsSubstring("cannot reserve 1048576 bytes"));
}

TEST_CASE("sealed memory can be read but not written or resized") {
  const unique_fd file = make_memory_file("test", mib);
  REQUIRE(write_all(file.get(), "x"));
  seal_against_writes(file.get());
  CHECK_FALSE(write_all(file.get(), "y"));
  CHECK(::ftruncate(file.get(), 0) != 0);
  CHECK_THROWS_AS(mapping(file.get(), 0, mib, access::read_write), drover::error);
  CHECK(mapping(file.get(), 0, mib, access::read_only).data()[0] == std::byte{'x'});
}

TEST_CASE("mappings are left out of core dumps") {
  const unique_fd file = make_memory_file("undumped", mib);
  const mapping pages(file.get(), 0, mib, access::read_only);
  const std::string maps = read_text("/proc/self/smaps");
  const std::size_t flags = maps.find("VmFlags:", maps.find("memfd:undumped"));
  REQUIRE(flags != std::string::npos);
  CHECK_THAT(maps.substr(flags, maps.find('\n', flags) - flags), ContainsSubstring(" dd"));
}

TEST_CASE("a process limit gives an error that names it, not a signal") {
  const auto under = [](auto resource, rlim_t limit) {
    return support::forked([&] {
      support::lower_limit(resource, limit);
      return std::to_string(make_memory_file("test", 2 * mib).get());
    });
  };
  CHECK_THAT(under(RLIMIT_FSIZE, mib), ContainsSubstring("ulimit -f"));
  CHECK_THAT(under(RLIMIT_NOFILE, 3),
             ContainsSubstring("EMFILE") && ContainsSubstring("ulimit -n"));
}
