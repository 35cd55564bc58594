// Tensors between processes.

#include <sys/stat.h>

#include <atomic>
#include <numeric>
#include <set>

#include <drover/os/limits.hpp>
#include <drover/pool/detail/task/program.hpp>

#include "helpers.hpp"

namespace pool_test {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;

shared_tensor ones(const drover::arena& arena, std::int64_t bytes) {
  const writable_tensor x = arena.allocate<std::uint8_t>({bytes});
  std::memset(x.data(), 1, x.nbytes());
  return x.freeze();
}

/// The lines of `key` in a process's mappings of arena memory.
std::vector<std::string> arena_mappings(pid_t pid, std::string_view key) {
  using namespace drover::detail;
  const std::string smaps = read_text(concat("/proc/", pid, "/smaps"));
  std::vector<std::string> lines;
  bool inside = false;
  for (const auto line : split(smaps, "\n")) {
    if (line.find('-') < line.find(' '))
      inside = line.find("drover-arena") != std::string_view::npos;
    if (inside && line.starts_with(key)) lines.emplace_back(line);
  }
  return lines;
}

/// The memory behind a process's arena descriptors, as the kernel counts it.
std::int64_t resident_bytes(pid_t pid) {
  std::int64_t total = 0;
  std::error_code gone;
  for (const auto& fd :
       std::filesystem::directory_iterator(drover::detail::concat("/proc/", pid, "/fd"))) {
    struct stat info{};
    if (std::filesystem::read_symlink(fd, gone).string().find("drover-arena") !=
            std::string::npos &&
        ::stat(fd.path().c_str(), &info) == 0) {
      total += info.st_blocks * 512;
    }
  }
  return total;
}

std::int64_t touch_pages(const shared_tensor& x) {
  std::int64_t sum = 0;
  const auto bytes = x.values<std::uint8_t>();
  for (std::size_t i = 0; i < bytes.size(); i += 4096) sum += bytes[i];
  return sum;
}

std::int64_t read_and_wait(int number, const shared_tensor& x, const writable_tensor& counters,
                           const channel<pid_t>& started, const channel<int>& gate) {
  const std::atomic_ref running(counters.values<int>()[0]);
  if (++running > 3) ++std::atomic_ref(counters.values<int>()[1]);
  const std::int64_t sum = touch_pages(x);
  gated(started, gate);
  --running;
  if (number == 2) throw std::runtime_error("this one fails");
  return sum;
}

TEST_CASE(
    "five tasks on three fresh workers: three run at most, four results, one copy of the data",
    "[core dumps]") {
  const drover::arena arena;
  const shared_tensor x = ones(arena, 256 * mebibyte);
  const writable_tensor counters = arena.allocate<int>({2});
  const channel<pid_t> started(5);
  const channel<int> gate(5);
  process_pool pool{{.workers = 3, .fresh_workers = true}};
  auto results = pool.map<read_and_wait>(std::vector{0, 1, 2, 3, 4}, x, counters, started, gate);

  std::set<pid_t> workers;
  for (int i = 0; i < 3; ++i) workers.insert(*started.receive());
  std::uint64_t shared_kib = 0;
  for (const pid_t worker : workers) {
    for (const auto& line : arena_mappings(worker, "Pss:")) {
      shared_kib += drover::detail::table_value(line, "Pss").value_or(0);
    }
    const auto flags = arena_mappings(worker, "VmFlags:");
    CHECK_FALSE(flags.empty());
    for (const auto& line : flags) CHECK_THAT(line, ContainsSubstring(" dd"));  // not in core dumps
  }
  CHECK((shared_kib > 250 * 1024 && shared_kib < 257 * 1024));
  CHECK(results[3].attempts().empty());

  gate.close();
  CHECK(error_of(results[2]).message() == "this one fails");
  for (const std::size_t i : {0U, 1U, 3U, 4U}) CHECK(results[i].get() == 65536);
  for (int i = 0; i < 2; ++i) workers.insert(*started.receive());
  CHECK(workers.size() == 5);
  CHECK(counters[1].item<int>() == 0);
}

shared_tensor filled(int value) {
  const writable_tensor x = drover::arena().allocate<int>({2000});
  std::ranges::fill(x.values<int>(), value);
  return x.freeze();
}

const std::string keep_many = add_scenario("keep 1,000 tensors", [] {
  support::lower_limit(RLIMIT_NOFILE, 256);
  std::vector<int> values(1000);
  std::iota(values.begin(), values.end(), 0);
  std::vector<shared_tensor> kept;
  {
    process_pool pool{
        {.workers = 4, .fresh_workers = !drover::detail::environment_value("FRESH").empty()}};
    for (auto& result : pool.map<filled>(values)) kept.push_back(result.get());
  }
  const auto intact = std::ranges::count_if(values, [&](int v) {
    return std::ranges::count(kept[static_cast<std::size_t>(v)].values<int>(), v) == 2000;
  });
  say(intact, " intact, ", open_descriptors() < 10 ? "few" : "many", " descriptors");
  return 0;
});

TEST_CASE(
    "with 256 descriptors, reused or fresh workers return 1,000 tensors that the parent keeps") {
  for (const char* fresh : {"FRESH=", "FRESH=1"}) {
    CHECK(program(keep_many, {fresh}).finish() ==
          "1000 intact, few descriptors\nexited with code 0");
  }
}

int first_of(const std::vector<shared_tensor>& views) { return views.at(0)[0].item<int>(); }

const std::string hold_views = add_scenario("hold 10,000 views", [] {
  support::lower_limit(RLIMIT_NOFILE, 64);
  process_pool pool{{.workers = 1}};
  std::vector<shared_tensor> views;
  std::set<std::ptrdiff_t> counts;
  for (int job = 0; job < 200; ++job) {
    const shared_tensor x = pool.submit<filled>(job).get();
    for (int i = 0; i < 50; ++i) views.push_back(x.slice(0, i, i + 2));
    counts.insert(open_descriptors());
  }
  say(views.size(), " views, ", counts.size(), " count, ", pool.submit<first_of>(views).get());
  return 0;
});

TEST_CASE("descriptors stay flat over 200 tasks and 10,000 kept views") {
  CHECK(program(hold_views).finish() == "10000 views, 1 count, 0\nexited with code 0");
}

void use_up_descriptors() {
  support::lower_limit(RLIMIT_NOFILE, 32);
  while (::dup(0) >= 0) {
  }
}

TEST_CASE("a worker with no descriptor left for a tensor says so by name") {
  const support::scratch logs;
  process_pool pool{{.workers = 1, .log_dir = logs.path()}};
  constexpr auto starved = [] {
    use_up_descriptors();
    return filled(1);
  };
  CHECK_THAT(error_of(pool.submit<starved>()).what(), ContainsSubstring("EMFILE"));
}

TEST_CASE("a view keeps its layout, and a tensor that comes back is the same memory") {
  const drover::arena arena;
  const shared_tensor x =
      arena.copy(std::vector{0, 1, 2, 3, 4, 5}).reshape({2, 3}).transpose(0, 1).slice(0, 1, 3);
  process_pool pool{{.workers = 1}};
  const shared_tensor back = pool.submit<echo<shared_tensor>>(x).get();
  CHECK(back.data() == x.data());
  CHECK(back.strides() == x.strides());
  CHECK(back[1][1].item<int>() == 5);
  CHECK(pool.submit<echo<shared_tensor>>(shared_tensor()).get().numel() == 0);
  const drover::ragged_tensor rows(arena.copy(std::vector{7, 8, 9}),
                                   arena.copy(std::vector<std::int64_t>{0, 1, 3}));
  CHECK(pool.submit<echo<drover::ragged_tensor>>(rows).get()[1][1].item<int>() == 9);
}

shared_tensor map_file(const std::filesystem::path& path) { return drover::arena().map(path); }

TEST_CASE("a mapped file crosses in either direction") {
  const support::scratch folder;
  drover::save_npy(folder / "x.npy", std::vector{4, 5, 6});
  process_pool pool{{.workers = 1}};
  CHECK(pool.submit<first_of>(std::vector{map_file(folder / "x.npy")}).get() == 4);
  CHECK(pool.submit<map_file>(folder / "x.npy").get()[2].item<int>() == 6);
}

void scribble(const shared_tensor& x) {
  *const_cast<volatile std::byte*>(x.data()) =
      std::byte{9};  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

TEST_CASE("writing to frozen data fails that task alone, is explained, and changes nothing") {
  process_pool pool{{.workers = 1}};
  for (const std::int64_t size : {std::int64_t{4096}, 64 * mebibyte}) {
    const shared_tensor x = ones(drover::arena(), size);
    CHECK_THAT(error_of(pool.submit<scribble>(x)).message(), ContainsSubstring("frozen"));
    CHECK(pool.submit<touch_pages>(x).get() == size / 4096);
  }
}

void fill_when_told(const writable_tensor& part, int value, const channel<int>& gate) {
  static_cast<void>(gate.receive());
  std::ranges::fill(part.values<int>(), value);
}

TEST_CASE("tasks fill a writable tensor, which can be frozen only once they are done") {
  const writable_tensor out = drover::arena().allocate<int>({2, 2});
  const channel<int> gate(1);
  process_pool pool{{.workers = 2}};
  auto first = pool.submit<fill_when_told>(out[0], 1, gate);
  auto second = pool.submit<fill_when_told>(out[1], 2, gate);
  CHECK_THROWS_WITH(out.freeze(), ContainsSubstring("wait for those tasks"));
  gate.close();
  first.get();
  second.get();
  constexpr auto freeze = [](const writable_tensor& w) { return w.freeze(); };
  CHECK_THAT(error_of(pool.submit<freeze>(out)).message(), ContainsSubstring("in the parent"));
  const shared_tensor result = out.freeze();
  CHECK(std::ranges::equal(result.values<int>(), std::vector{1, 1, 2, 2}));
  CHECK_THROWS_WITH(pool.submit<fill_when_told>(out, 3, gate), ContainsSubstring("frozen"));
}

std::vector<shared_tensor> make_shelf() { return {}; }
void shelve(std::vector<shared_tensor>& shelf, const shared_tensor& x) { shelf.push_back(x); }
std::int64_t unshelve(std::vector<shared_tensor>& shelf) {
  return touch_pages(std::exchange(shelf, {}).at(0));
}

TEST_CASE("memory is freed when its last holder, in any process, lets go", "[frees pages]") {
  const drover::arena arena;
  process_pool pool{{.workers = 1}, drover::setup<make_shelf>()};
  const pid_t worker = pool.submit<own_pid>().get();
  for (const std::int64_t size : {mebibyte, 64 * mebibyte}) {
    auto shelved = pool.submit<shelve>(ones(arena, size));
    shelved.get();
    CHECK(resident_bytes(worker) == size);
    CHECK(pool.submit<unshelve>().get() == size / 4096);
    CHECK(arena.used_bytes() == 0);
    CHECK(resident_bytes(::getpid()) == 0);
    await([&] { return resident_bytes(worker) == 0; });
  }
}

void allocate_and_hang(std::int64_t bytes, const channel<pid_t>& started) {
  const shared_tensor x = ones(drover::arena(), bytes);
  hang(started);
}

TEST_CASE("what a task allocated counts against the pool's arena, and is freed when it dies",
          "[frees pages]") {
  const drover::arena arena{{.max_bytes = 8 * mebibyte}};
  const channel<pid_t> started(1);
  process_pool pool{{.workers = 2, .arena = arena}};
  auto holder = pool.submit<allocate_and_hang>(6 * mebibyte, started);
  const pid_t worker = *started.receive();
  CHECK(resident_bytes(::getpid()) == 6 * mebibyte);

  const auto refused = error_of(pool.submit<allocate_and_hang>(3 * mebibyte, started));
  CHECK(refused.kind() == failure::out_of_memory);
  CHECK_THAT(refused.message(), ContainsSubstring("3145728") && ContainsSubstring("2097152"));

  ::kill(worker, SIGKILL);
  holder.wait();
  CHECK(arena.used_bytes() == 0);
  CHECK(resident_bytes(::getpid()) == 0);
}

bool allocate_from_threads() {
  std::atomic<int> intact = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int t = 0; t < 4; ++t) {
      threads.emplace_back([&intact, t] {
        for (int i = 0; i < 100; ++i) intact += filled(t)[1999].item<int>() == t;
      });
    }
  }
  return intact == 400;
}

TEST_CASE("any thread of a task may allocate") {
  process_pool pool{{.workers = 1}};
  CHECK(pool.submit<allocate_from_threads>().get());
  CHECK(pool.options().arena.used_bytes() == 0);
}

}  // namespace
}  // namespace pool_test
