// A dataset in more mapped files than a process may hold open.

#include <cstdint>
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include <drover/io/detail/npy.hpp>
#include <drover/pool/detail/parent/peer.hpp>
#include <drover/prefetch.hpp>

#include "helpers.hpp"

namespace pool_test {
namespace {

/// File `i` counts up from `100 * i` for ten steps. They are not synced, which would take seconds.
std::vector<std::filesystem::path> write_series(const support::scratch& folder, int files) {
  std::vector<std::filesystem::path> paths;
  std::vector<int> steps(10);
  for (int i = 0; i != files; ++i) {
    std::iota(steps.begin(), steps.end(), 100 * i);
    std::string bytes = drover::detail::npy::make_header(drover::dtype::int32, {10});
    bytes.append(reinterpret_cast<const char*>(steps.data()), steps.size() * sizeof(int));
    paths.push_back(folder.write(std::to_string(i), bytes));
  }
  return paths;
}

std::vector<shared_tensor> map_each(const std::vector<std::filesystem::path>& paths) {
  const drover::arena no_copies({.max_bytes = 0});
  std::vector<shared_tensor> files;
  files.reserve(paths.size());
  for (const auto& path : paths) files.push_back(no_copies.map(path));
  return files;
}

/// The sum of the targets of an epoch's windows, less any whose steps are not consecutive.
std::int64_t sum_targets(const std::vector<shared_tensor>& files) {
  std::vector<drover::row_source<2>> parts;
  parts.reserve(files.size());
  for (const shared_tensor& file : files) parts.push_back(drover::windows(file, {.length = 8}));
  drover::prefetch_queue batches{drover::concatenated(parts), {}, drover::block_shuffled{16, 4}};
  std::int64_t sum = 0;
  for (auto [inputs, targets] : batches.epoch(0)) {
    for (std::int64_t i = 0; i != targets.size(0); ++i) {
      const int target = targets[i].item<int>();
      sum += target == inputs[i][0].item<int>() + 8 ? target : 0;
    }
  }
  return sum;
}

std::int64_t map_and_sum(const std::vector<std::filesystem::path>& paths) {
  return sum_targets(map_each(paths));
}

const std::string thousand_files = add_scenario("train on 1,000 files", [] {
  const support::scratch folder;
  const auto paths = write_series(folder, 1000);
  support::lower_limit(RLIMIT_NOFILE, 256);
  const std::vector<shared_tensor> files = map_each(paths);
  process_pool pool{{.workers = 3}};
  say(sum_targets(files));
  for (auto& result : pool.map<sum_targets>(std::vector(3, files))) say(result.get());
  say(pool.submit<map_and_sum>(paths).get());
  return 0;
});

TEST_CASE("with 256 descriptors, the parent and its workers read 1,000 mapped files") {
  // Each file has two windows, whose targets are 100 * i + 8 and 100 * i + 9.
  const std::string sum = std::to_string((200 * 999 * 1000 / 2) + (17 * 1000)) + '\n';
  CHECK(program(thousand_files).finish() == sum + sum + sum + sum + sum + "exited with code 0");
}

const std::string crowd = add_scenario("send more descriptors than the limit", [] {
  using namespace drover::detail;
  support::lower_limit(RLIMIT_NOFILE, 32);
  if (::geteuid() == 0 && ::setuid(65534) != 0) say("still root, whom Linux does not limit");
  boost::asio::io_context io;
  socket_ends ends = make_socket_pair();
  std::string problem;
  peer<int, int> link(io, std::move(ends.near), {},
                      [&](const link_end& why) { problem = why.problem; });
  for (int i = 0; i != 100; ++i) link.queue(i, {STDOUT_FILENO});
  link.flush();

  frame_reader<int> reader;
  int received = 0;
  while (received != 100 && problem.empty()) {
    if (reader.fill(ends.far.get(), blocking::no) == stream_state::would_block) io.run_one();
    while (reader.pop() == received && reader.take_descriptor()) ++received;
  }
  say(received, " received", problem);
  return 0;
});

TEST_CASE("descriptors wait their turn while too many are on their way to workers") {
  CHECK_THAT(program(crowd).finish(), ContainsSubstring("100 received\nexited with code 0"));
}

int first_step(const shared_tensor& series) { return series[0].item<int>(); }

const std::string changed_files = add_scenario("change mapped files", [] {
  const support::scratch folder;
  const auto paths = write_series(folder, 35);
  support::lower_limit(RLIMIT_NOFILE, 64);
  std::filesystem::current_path(folder.path());
  std::vector<shared_tensor> files = map_each({paths.begin(), paths.end() - 1});
  files.push_back(drover::arena().map("34"));
  std::filesystem::current_path("/");
  std::filesystem::remove(paths[7]);
  std::filesystem::remove(paths[32]);
  drover::save_npy(paths[33], std::vector<int>(10));

  process_pool pool{{.workers = 1}};
  say("held open: ", pool.submit<first_step>(files[7]).get());
  say("deleted: ", error_of(pool.submit<first_step>(files[32])).message());
  say("replaced: ", error_of(pool.submit<first_step>(files[33])).message());
  say("relative: ", pool.submit<first_step>(files[34]).get());
  say("in the parent: ", first_step(files[32]), ' ', first_step(files[33]));
  return 0;
});

TEST_CASE("a worker never takes another file for one that the parent mapped") {
  program run(changed_files);
  CHECK(run.expect("held open: ") == "700");
  CHECK_THAT(run.expect("deleted: "),
             ContainsSubstring("/32\": it was moved, deleted or replaced"));
  CHECK_THAT(run.expect("replaced: "),
             ContainsSubstring("/33\"") && ContainsSubstring("ulimit -n"));
  CHECK(run.expect("relative: ") == "3400");
  CHECK(run.expect("in the parent: ") == "3200 3300");
  CHECK_THAT(run.finish(), ContainsSubstring("exited with code 0"));
}

}  // namespace
}  // namespace pool_test
