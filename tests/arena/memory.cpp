// Allocating, freezing and freeing.

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <random>
#include <thread>
#include <vector>

#include <drover/arena/detail/heap.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/os/limits.hpp>
#include <drover/os/mapping.hpp>

#include "helpers.hpp"
#include "support/rounds.hpp"

using namespace arena_tests;

namespace {

const auto& block_of(const drover::shared_tensor& tensor) {
  return *drover::detail::tensor_access::owner_of(tensor);
}

std::int64_t resident(int fd) {
  struct stat status{};
  REQUIRE(::fstat(fd, &status) == 0);
  return status.st_blocks * 512;
}

drover::out_of_memory refusal(const drover::arena& arena, std::int64_t bytes) {
  try {
    static_cast<void>(arena.allocate<std::uint8_t>({bytes}));
  } catch (const drover::out_of_memory& e) {
    return e;
  }
  throw std::logic_error("the allocation succeeded");
}

}  // namespace

TEST_CASE("tensors of every dtype are aligned and start as zeros") {
  const auto type = static_cast<dtype>(GENERATE(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14));
  const drover::arena arena;
  const auto odd = arena.allocate<std::uint8_t>({3});
  const auto tensor = arena.allocate(type, {3, 5});
  CHECK(reinterpret_cast<std::uintptr_t>(tensor.data()) % 256 == 0);
  CHECK(bytes_of(tensor) == std::string(15 * size_of(type), '\0'));
}

TEST_CASE("a scalar has one element, and an empty tensor takes no memory") {
  const drover::arena arena;
  const auto empty = arena.allocate<float>({4, 0, 2}).freeze();
  CHECK(empty.values<float>().empty());
  CHECK(empty[3].shape() == shape{0, 2});
  CHECK(arena.used_bytes() == 0);
  CHECK(arena.allocate<double>({}).item<double>() == 0.0);
}

TEST_CASE("an impossible shape is refused") {
  const drover::arena arena;
  CHECK_THROWS_WITH(arena.allocate<float>({2, -1}), ContainsSubstring("negative"));
  CHECK_THROWS_WITH(arena.allocate<float>({mib * mib, mib * mib}), ContainsSubstring("too large"));
  CHECK_THROWS_AS(arena.allocate<std::uint8_t>({INT64_MAX}), drover::out_of_memory);
}

TEST_CASE("a tensor may be larger than 4 GiB") {
  if (!support::runs_long()) SKIP("./dev test --long runs it");
  if (drover::detail::memory_gauge().read().available < 6144 * mib) SKIP("needs 6 GiB of RAM");
  const auto draft = drover::arena().allocate<std::uint8_t>({4097, mib});
  draft.values<std::uint8_t>().back() = 42;
  const auto tensor = draft.freeze();
  CHECK(tensor[4096][mib - 1].item<std::uint8_t>() == 42);
  CHECK(tensor[0][mib - 1].item<std::uint8_t>() == 0);
}

TEST_CASE("one tensor can fill a capped arena, which then names the bytes needed and available") {
  const drover::arena arena({.max_bytes = 100 * mib});
  auto most = arena.allocate<std::uint8_t>({99 * mib});
  const auto refused = refusal(arena, 2 * mib);
  CHECK(refused.needed() == 2 * mib);
  CHECK(refused.available() == mib);
  CHECK_THAT(refused.what(), ContainsSubstring("2097152") && ContainsSubstring("1048576") &&
                                 ContainsSubstring("max_bytes"));
  CHECK(arena.used_bytes() == 99 * mib);
  most = {};
  CHECK(arena.allocate<std::uint8_t>({100 * mib}).numel() == 100 * mib);
}

TEST_CASE("asking for more than the machine has is an exception, and takes nothing") {
  const drover::arena arena;
  const std::uint64_t total = drover::detail::memory_gauge().read().total;
  const auto refused = refusal(arena, static_cast<std::int64_t>(2 * total));
  CHECK(refused.needed() >= 2 * total);
  CHECK(refused.available() < total);
  CHECK(arena.used_bytes() == 0);
}

TEST_CASE("a small /dev/shm does not limit the arena, and a kill leaves nothing in it") {
  const std::string outcome = support::forked([] {
    if (!support::mount_private_tmpfs("/dev/shm", "1m")) return support::no_namespaces;
    const std::string death = support::forked([] {
      const auto tensor = counting({16 * mib});
      if (tensor[(16 * mib) - 1].item<int>() == (16 * mib) - 1) std::raise(SIGKILL);
      return "wrong value";
    });
    return concat(death, ", ", support::entries_in("/dev/shm"), " files");
  });
  if (outcome == support::no_namespaces) SKIP(outcome);
  CHECK(outcome == concat("signal ", SIGKILL, ", 0 files"));
}

TEST_CASE("freezing ends every way of writing") {
  const auto draft = drover::arena().allocate<int>({GENERATE(std::int64_t{10}, 8 * mib)});
  int* const old_pointer = draft.values<int>().data();
  *old_pointer = 7;
  const auto other_handle = draft.slice(0, 0, 2);
  const auto frozen = draft.freeze();

  CHECK_THROWS_WITH(other_handle.values<int>(), ContainsSubstring("frozen"));
  for (int* const target : {old_pointer, const_cast<int*>(frozen.values<int>().data())}) {
    CHECK(support::forked([&] {
            *static_cast<volatile int*>(target) = 8;
            return "written";
          }) == concat("signal ", SIGSEGV));
  }
  CHECK(elements(other_handle.freeze()) == ints{7, 0});
}

TEST_CASE("a frozen dataset is sealed, so that not even its descriptor can write", "[seals]") {
  const auto dataset = drover::arena().allocate<std::uint8_t>({32 * mib}).freeze();
  CHECK(::pwrite(block_of(dataset).home()->fd(), "x", 1, 0) == -1);
  CHECK(dataset[0].item<std::uint8_t>() == 0);
}

TEST_CASE("memory returns to the system with the last view, and comes back as zeros",
          "[frees pages]") {
  const drover::arena arena;
  const auto neighbour = arena.copy(ints(1024, 5));
  const int fd = block_of(neighbour).home()->fd();
  const std::int64_t before = resident(fd);

  auto row = arena.copy(ints(mib, 9)).slice(0, 0, 2);
  CHECK(resident(fd) == before + (4 * mib));
  CHECK(elements(row) == ints{9, 9});
  row = {};
  CHECK(resident(fd) == before);
  CHECK(arena.used_bytes() == drover::detail::page_size());
  CHECK(elements(arena.allocate<int>({mib})) == ints(mib, 0));
  CHECK(elements(neighbour) == ints(1024, 5));
}

TEST_CASE("a tensor that takes the place of a freed one starts as zeros") {
  const drover::arena arena;
  for (int round = 0; round != 3; ++round) {
    const auto tensor = arena.allocate<int>({5000});
    CHECK(std::ranges::count(tensor.values<int>(), 0) == 5000);
    std::ranges::fill(tensor.values<int>(), 7);
  }
}

TEST_CASE("tensors outlive their arena, and the last closes its descriptors") {
  const auto before = support::entries_in("/proc/self/fd");
  auto small = counting({4});
  auto large = drover::arena().allocate<int>({8 * mib});
  CHECK(elements(small) == ints{0, 1, 2, 3});
  small = {};
  large = {};
  CHECK(support::entries_in("/proc/self/fd") == before);
}

TEST_CASE("10,000 tensors share one descriptor") {
  const std::string outcome = support::forked([] {
    support::lower_limit(RLIMIT_NOFILE, 64);
    const auto before = support::entries_in("/proc/self/fd");
    const drover::arena arena;
    std::vector<drover::shared_tensor> kept;
    kept.reserve(10'000);
    for (int i = 0; i != 10'000; ++i) kept.push_back(arena.copy(ints{i}));
    int intact = 0;
    for (int i = 0; const auto& tensor : kept) {
      if (tensor.item<int>() == i++) ++intact;
    }
    return concat(intact, " in ", support::entries_in("/proc/self/fd") - before);
  });
  CHECK(outcome == "10000 in 1");
}

TEST_CASE("a forked copy of the process cannot free its parent's tensors") {
  auto tensor = counting({4});
  CHECK(support::forked([&] {
          tensor = {};
          return std::to_string(drover::arena().copy(ints{9, 9, 9, 9}).numel());
        }) == "4");
  CHECK(elements(tensor) == ints{0, 1, 2, 3});
}

TEST_CASE("threads that allocate and free at once never share bytes") {
  const drover::arena arena;
  std::atomic<int> overwritten{0};
  const auto churn = [&](int id) {
    std::mt19937 random(static_cast<unsigned>(id));
    std::vector<drover::shared_tensor> kept(8, arena.copy(ints{id}));
    for (int round = 0; round != 200; ++round) {
      auto& slot = kept[random() % kept.size()];
      if (std::ranges::count(slot.values<int>(), id) != slot.numel()) ++overwritten;
      slot = arena.copy(ints(1 + (random() % 5000), id));
    }
  };
  {
    const std::jthread a(churn, 1);
    const std::jthread b(churn, 2);
    churn(3);
  }
  CHECK(overwritten == 0);
  CHECK(arena.used_bytes() == 0);
}

TEST_CASE("freed ranges merge with both neighbours") {
  drover::detail::free_ranges gaps(30);
  for (const std::size_t offset : {0U, 10U, 20U}) CHECK(gaps.take(10) == offset);
  gaps.give_back(0, 10);
  gaps.give_back(20, 10);
  CHECK_FALSE(gaps.take(11));
  gaps.give_back(10, 10);
  CHECK(gaps.take(30) == 0);
}
