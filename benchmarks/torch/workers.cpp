// What it costs to start a LibTorch worker, and to bring its tensors back. The peers are in
// workers.py.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/torch.hpp>

#include "../harness/forked.hpp"
#include "../harness/side.hpp"

namespace {
namespace workers {

constexpr int processes = 40;

std::pair<pid_t, float> one_op() { return {::getpid(), torch::ones({16}).sum().item<float>()}; }

/// Milliseconds a task. With one worker, each process has ended before the next starts.
void fresh_worker(bench::arguments /*none*/) {
  drover::process_pool pool{
      {.workers = 1, .threads_per_worker = 1, .fresh_workers = true, .devices = "cpu"}};
  bench::serve("one at a time", [&](bench::round) {
    const bench::stopwatch watch;
    std::set<pid_t> seen;
    for (int n = 0; n != processes; ++n) {
      const auto [pid, sum] = pool.submit<one_op>().get();
      bench::check(seen.insert(pid).second && sum == 16, "a sum from a new process");
    }
    return watch.seconds() * 1e3 / processes;
  });
}

void bare_fork(bench::arguments /*none*/) {
  bench::serve("a bare fork", [](bench::round) {
    const bench::stopwatch watch;
    for (int n = 0; n != processes; ++n) {
      bench::join(bench::fork_to([] { bench::check(one_op().second == 16, "a sum"); }));
    }
    return watch.seconds() * 1e3 / processes;
  });
}

constexpr int tensors = 1000;
constexpr std::int64_t elements = 400'000;

void read(const torch::Tensor& tensor, int n) {
  const auto [least, most] = tensor.aminmax();
  bench::check(least.item<int>() == n && most.item<int>() == n, "a tensor full of its number");
}

drover::shared_tensor make_tensor(int n) {
  const drover::writable_tensor made = drover::arena{}.allocate<float>({elements});
  drover::as_torch(made).fill_(n);
  return made.freeze();
}

/// Seconds until the last tensor has been read. Freeing them is not timed, for any side.
void return_tensors(bench::arguments /*none*/) {
  drover::process_pool pool{{.workers = static_cast<std::size_t>(bench::cpus()),
                             .threads_per_worker = 1,
                             .devices = "cpu"}};
  bench::serve(bench::counted(bench::cpus(), "worker"), [&](bench::round) {
    std::vector<torch::Tensor> kept;
    const bench::stopwatch watch;
    for (auto& made : pool.map<make_tensor>(std::views::iota(0, tensors))) {
      kept.push_back(drover::as_torch(made.get()));
      read(kept.back(), static_cast<int>(kept.size()) - 1);
    }
    return watch.seconds();
  });
}

/// A child that fills one memory file with tensors, and writes a byte to a pipe after each.
class bare_maker {
 public:
  bare_maker(int first, int step) {
    bench::checked(::ftruncate(file_, room), "ftruncate");
    memory_ = static_cast<std::byte*>(
        ::mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0));
    bench::check(memory_ != MAP_FAILED, "a mapping");
    bench::checked(::pipe(news_.data()), "pipe");
    child_ = bench::fork_to([&] {
      for (int n = first; n < tensors; n += step) {
        bench::checked(::fallocate(file_, 0, n * stride, stride), "fallocate");
        bench::checked(::madvise(memory_ + (n * stride), stride, MADV_POPULATE_WRITE), "madvise");
        view(n).fill_(n);
        bench::checked(::write(news_[1], "", 1), "write");
      }
    });
    ::close(news_[1]);
  }
  bare_maker(const bare_maker&) = delete;
  bare_maker& operator=(const bare_maker&) = delete;
  ~bare_maker() {
    ::waitpid(child_, nullptr, 0);
    ::munmap(memory_, room);
    ::close(news_[0]);
    ::close(file_);
  }

  [[nodiscard]] torch::Tensor await(int n) const {
    char done = 0;
    bench::check(::read(news_[0], &done, 1) == 1, "a child to make its tensor");
    return view(n);
  }

 private:
  static constexpr std::int64_t stride = ((elements * 4) + 4095) / 4096 * 4096;
  static constexpr std::int64_t room = tensors * stride;

  [[nodiscard]] torch::Tensor view(int n) const {
    return torch::from_blob(memory_ + (n * stride), {elements});
  }

  int file_ = bench::checked(::memfd_create("floor", 0), "memfd_create");
  std::array<int, 2> news_{};
  std::byte* memory_ = nullptr;
  pid_t child_ = 0;
};

void bare_tensors(bench::arguments /*none*/) {
  const int count = bench::cpus();
  bench::serve("a memfd for each of " + bench::counted(count, "worker"), [&](bench::round) {
    const bench::stopwatch watch;
    std::deque<bare_maker> makers;
    for (int first = 0; first != count; ++first) makers.emplace_back(first, count);
    for (int n = 0; n != tensors; ++n)
      read(makers[static_cast<std::size_t>(n % count)].await(n), n);
    return watch.seconds();
  });
}

const std::array sides{
    bench::side("fresh_worker", fresh_worker), bench::side("bare_fork", bare_fork),
    bench::side("return_tensors", return_tensors), bench::side("bare_tensors", bare_tensors)};

}  // namespace workers
}  // namespace
