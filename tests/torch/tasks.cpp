// LibTorch in a pool's workers.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/io/detail/npy.hpp>
#include <drover/os/child.hpp>
#include <drover/os/limits.hpp>
#include <drover/pool/detail/task/program.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/forked.hpp"
#include "support/scratch.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using drover::detail::concat;

auto cpu_pool(drover::pool_options options) {
  options.devices = "cpu";
  return drover::process_pool(std::move(options));
}

/// Large enough that LibTorch splits it among its threads.
double parallel_sum() { return (torch::ones({1 << 20}) * 2).sum().item<double>(); }

std::string torch_settings_now() {
  const at::Context& context = at::globalContext();
  const torch::Tensor tiny = torch::full({1}, 1e-30, torch::kFloat32) * 1e-10;
  return concat(torch::nn::Linear(1, 1)->weight.scalar_type(), at::GradMode::is_enabled(),
                at::autocast::is_autocast_enabled(at::kCPU),
                at::autocast::get_autocast_dtype(at::kCPU), context.deterministicAlgorithms(),
                context.userEnabledMkldnn(), context.allowTF32CuDNN(),
                static_cast<int>(context.float32MatmulPrecision()), at::get_num_threads(),
                torch::autograd::AnomalyMode::is_enabled(), tiny.view(torch::kInt32).item<int>(),
                " in ", ::getpid());
}

void change_torch_settings() {
  at::Context& context = at::globalContext();
  torch::set_default_dtype(c10::scalarTypeToTypeMeta(torch::kBFloat16));
  at::GradMode::set_enabled(false);
  at::autocast::set_autocast_enabled(at::kCPU, true);
  at::autocast::set_autocast_dtype(at::kCPU, torch::kHalf);
  context.setDeterministicAlgorithms(true, false);
  context.setUserEnabledMkldnn(false);
  context.setAllowTF32CuDNN(false);
  context.setFloat32MatmulPrecision("medium");
  at::Context::setFlushDenormal(true);
  at::set_num_threads(2);
  torch::autograd::AnomalyMode::set_enabled(true);
  throw std::runtime_error("before it could put them back");
}

torch::Tensor incremented(torch::Tensor tensor) {
  return tensor.defined() ? tensor.add_(1) : tensor;
}
torch::Tensor draw() { return torch::rand({4}); }
torch::Tensor first_rows(drover::shared_tensor x) { return drover::as_torch(x).slice(0, 0, 10); }
void double_in_place(drover::shared_tensor x) { drover::as_torch(x).mul_(2); }
void fill_with_sevens(drover::writable_tensor x) { drover::as_torch(x).fill_(7); }
double sum_of(drover::shared_tensor x) { return drover::as_torch(x).sum().item<double>(); }
void hoard() { static_cast<void>(torch::empty({std::int64_t{1} << 58U})); }

/// Every other one is large enough to go through shared memory.
torch::Tensor filled(int value) { return torch::full({value % 2 == 0 ? 10 : 10'000}, value); }

std::vector<int> numbers(std::size_t count) {
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// Fits y = x . w from the given start.
drover::tensor_dict fit(const drover::tensor_dict& start, drover::shared_tensor x,
                        drover::shared_tensor y) {
  torch::nn::Linear net(torch::nn::LinearOptions(x.size(1), 1).bias(false));
  drover::load_state_dict(net, start);
  torch::optim::SGD sgd(net->parameters(), 0.2);
  for (int step = 0; step != 30; ++step) {
    sgd.zero_grad();
    torch::mse_loss(net(drover::as_torch(x)), drover::as_torch(y)).backward();
    sgd.step();
  }
  return drover::state_dict(net);
}

struct line_data {
  torch::Tensor slope = torch::tensor({{2.0F, -3.0F}});
  drover::shared_tensor x = drover::to_shared({}, torch::randn({16'384, 2}));
  drover::shared_tensor y = drover::to_shared({}, drover::as_torch(x).mm(slope.t()));

  [[nodiscard]] bool fitted_by(const drover::tensor_dict& state) const {
    return state.at("weight").allclose(slope, 1e-3);
  }
};

/// Returns once every task has marked its place, so they all run at once in different workers.
void meet(const drover::writable_tensor& present, std::size_t place) {
  const auto marks = present.values<int>();
  std::atomic_ref(marks[place]).store(1);
  for (int& mark : marks) {
    while (std::atomic_ref(mark).load() == 0) std::this_thread::yield();
  }
}

drover::tensor_dict fit_together(int place, drover::writable_tensor present,
                                 drover::shared_tensor x, drover::shared_tensor y) {
  parallel_sum();
  auto state = fit({{"weight", torch::zeros({1, 2})}}, std::move(x), std::move(y));
  meet(present, static_cast<std::size_t>(place));
  return state;
}

double sum_or_die(int number) {
  const double sum = parallel_sum();
  if (number % 10 == 0) std::raise(SIGKILL);
  return sum;
}

struct thread_counts {
  int intra_op;
  int inter_op;
  std::ptrdiff_t started_by_work;
};

thread_counts count_threads() {
  const auto before = support::entries_in("/proc/self/task");
  torch::ones({512, 512}).mm(torch::ones({512, 512}));
  parallel_sum();
  return {at::get_num_threads(), static_cast<int>(at::get_num_interop_threads()),
          support::entries_in("/proc/self/task") - before};
}

// These two need limits of their own, so each runs in a new copy of this program.

std::string train_with_small_shm() {
  const line_data data;
  int fitted = 0;
  {
    auto pool = cpu_pool({.workers = 15, .threads_per_worker = 2});
    const auto present = drover::arena().allocate<int>({15});
    for (auto& future : pool.map<fit_together>(numbers(15), present, data.x, data.y)) {
      fitted += data.fitted_by(future.get()) ? 1 : 0;
    }
  }
  int finished = 0;
  int killed = 0;
  {
    auto pool = cpu_pool({.workers = 4, .fresh_workers = true});
    for (auto& future : pool.map<sum_or_die>(numbers(200))) {
      try {
        finished += future.get() == 1 << 21 ? 1 : 0;
      } catch (const drover::task_error& e) {
        killed += e.signal() == SIGKILL ? 1 : 0;
      }
    }
  }
  int left = 0;
  const std::string own = concat("__KMP_REGISTERED_LIB_", ::getpid(), '_');
  for (const auto& file : std::filesystem::directory_iterator("/dev/shm")) {
    left += file.path().filename().native().starts_with(own) ? 0 : 1;
  }
  return concat(fitted, " fitted, ", finished, " finished, ", killed, " killed, ", left,
                " files left");
}

std::string keep_results(bool fresh) {
  auto pool = cpu_pool({.workers = 3, .fresh_workers = fresh});
  std::vector<torch::Tensor> kept;
  for (auto& future : pool.map<filled>(numbers(1000))) kept.push_back(future.get());
  int intact = 0;
  for (const torch::Tensor& tensor : kept) intact += tensor.equal(filled(intact)) ? 1 : 0;
  return concat(intact, " intact");
}

/// The process that loaded the program, of which this one may be a copy.
const auto loaded_by = ::getpid();

std::string origin(pid_t parent) {
  return concat(loaded_by == parent ? "copied" : "loaded", ' ',
                drover::detail::environment_value("LATER"), ' ', at::get_num_threads(), ' ',
                parallel_sum(), ';');
}

std::string start_two_pools(bool changed) {
  parallel_sum();
  if (changed)
    ::setenv("LATER", "set", 1);  // NOLINT(concurrency-mt-unsafe): no thread reads it now
  std::string origins;
  for (const std::size_t threads : {3U, 2U}) {
    origins +=
        cpu_pool({.workers = 1, .threads_per_worker = threads}).submit<origin>(::getpid()).get();
  }
  return origins;
}

/// What the scenario says in a new copy of this program, which `prepare` restricts first.
template <class Prepare>
std::string run_scenario(const char* name, Prepare prepare) {
  const support::scratch dir;
  const std::string report = dir / "report";
  const std::string trouble = support::forked([&] {
    if (!prepare()) return support::no_namespaces;
    ::execl("/proc/self/exe", "torch_tests", "--scenario", name, report.c_str(), nullptr);
    return std::string("cannot execute the test program");
  });
  return trouble + drover::detail::read_text(report);
}

std::string scenario(std::string_view name) try {
  if (name.starts_with("pools")) return start_two_pools(name.ends_with("changed"));
  return name == "small-shm" ? train_with_small_shm() : keep_results(name == "fresh");
} catch (const std::exception& e) {
  return e.what();
}

}  // namespace

TEST_CASE("the first pool does not load LibTorch again, unless the environment has changed") {
  const auto only_standard_files = [] {
    for (const int each : drover::detail::numbered_entries("/proc/self/fd")) {
      if (each > 2) ::fcntl(each, F_SETFD, FD_CLOEXEC);
    }
    return true;
  };
  CHECK(run_scenario("pools", only_standard_files) ==
        "copied  3 2.09715e+06;loaded  2 2.09715e+06;");
  CHECK(run_scenario("pools, changed", only_standard_files) ==
        "loaded set 3 2.09715e+06;loaded set 2 2.09715e+06;");
}

TEST_CASE("tasks work after the parent has run LibTorch on several threads") {
  const int threads = at::get_num_threads();
  at::set_num_threads(4);
  REQUIRE(parallel_sum() == 1 << 21);
  torch::ones({4}, torch::requires_grad()).sum().backward();
  at::set_num_threads(threads);

  auto pool =
      cpu_pool({.workers = 2, .threads_per_worker = 4, .fresh_workers = GENERATE(false, true)});
  for (int i = 0; i != 3; ++i) CHECK(pool.submit<parallel_sum>().get() == 1 << 21);
}

TEST_CASE("15 workers train with a 48 KB /dev/shm, and 200 more leave nothing in it") {
  const std::string outcome =
      run_scenario("small-shm", [] { return support::mount_private_tmpfs("/dev/shm", "48k"); });
  if (outcome == support::no_namespaces) SKIP(outcome);
  CHECK(outcome == "15 fitted, 180 finished, 20 killed, 0 files left");
}

TEST_CASE("the parent keeps 1,000 returned tensors with 256 descriptors allowed") {
  const char* const workers = GENERATE("reused", "fresh");
  CAPTURE(workers);
  CHECK(run_scenario(workers, [] {
          support::lower_limit(RLIMIT_NOFILE, 256);
          return true;
        }) == "1000 intact");
}

TEST_CASE("workers divide the CPUs, LibTorch's threads included") {
  const int cpus = static_cast<int>(drover::detail::cpu_budget());
  const auto [workers, chosen, share] = GENERATE_COPY(table<std::size_t, std::size_t, int>(
      {{2, 0, std::max(cpus / 2, 1)}, {static_cast<std::size_t>(cpus), 0, 1}, {1, 2, 2}}));
  auto pool = cpu_pool({.workers = workers, .threads_per_worker = chosen});
  const thread_counts counts = pool.submit<count_threads>().get();
  CHECK(counts.intra_op == share);
  CHECK(counts.inter_op == share);
  CHECK(counts.started_by_work < share);
}

TEST_CASE("a task does not inherit LibTorch's settings from the one before") {
  auto pool = cpu_pool({.workers = 1, .threads_per_worker = 1});
  const std::string before = pool.submit<torch_settings_now>().get();
  CHECK_THROWS_WITH(pool.submit<change_torch_settings>().get(), ContainsSubstring("put them back"));
  CHECK(pool.submit<torch_settings_now>().get() == before);
}

TEST_CASE("tensors cross in both directions as private copies") {
  const torch::Tensor sent = torch::rand({GENERATE(3, 100'000), 2}).t();
  const torch::Tensor before = sent.clone();
  torch::Tensor got;
  {
    auto pool = cpu_pool({.workers = 1});
    got = pool.submit<incremented>(sent).get();
    CHECK_FALSE(pool.submit<incremented>(torch::Tensor()).get().defined());
  }
  CHECK(sent.equal(before));
  CHECK(got.mul_(2).equal((before + 1) * 2));
}

TEST_CASE("a state dict goes to a task and comes back trained") {
  const line_data data;
  const drover::tensor_dict start{{"weight", torch::zeros({1, 2})}};
  auto pool = cpu_pool({.workers = 1});
  CHECK(data.fitted_by(pool.submit<fit>(start, data.x, data.y).get()));
  CHECK_FALSE(data.fitted_by(start));
}

TEST_CASE("an in-place operation on a frozen tensor fails that task alone, and changes nothing") {
  const std::int64_t size = GENERATE(8, 8 << 20);
  const auto dataset = drover::to_shared({}, torch::ones({size}));
  auto pool = cpu_pool({.workers = 1, .threads_per_worker = 2});
  CHECK_THROWS_WITH(pool.submit<double_in_place>(dataset).get(),
                    ContainsSubstring("read-only") && ContainsSubstring("clone()"));
  CHECK(pool.submit<sum_of>(dataset).get() == static_cast<double>(size));
}

TEST_CASE("a task writes through LibTorch to a tensor that is shared for writing") {
  const auto table = drover::arena().allocate<float>({2, 3});
  auto pool = cpu_pool({.workers = 1});
  pool.submit<fill_with_sevens>(table.select(1, 1)).get();
  CHECK(drover::as_torch(table).equal(torch::tensor({{0.0F, 7.0F, 0.0F}, {0.0F, 7.0F, 0.0F}})));
}

TEST_CASE("ten rows of a 256 MiB dataset come back as ten rows") {
  const support::scratch dir;
  const std::string header =
      drover::detail::npy::make_header(drover::dtype::float32, {1 << 20, 64});
  const auto path = dir.write("x.npy", header + std::string("\0\0\x80\x3f", 4));  // 1.0, then zeros
  std::filesystem::resize_file(path, header.size() + (256U << 20U));

  auto pool = cpu_pool({.workers = 1, .arena = drover::arena({.max_bytes = 0})});
  const torch::Tensor rows = pool.submit<first_rows>(drover::arena().map(path)).get();
  CHECK(rows.storage().nbytes() == 2560);
  CHECK(rows[0][0].item<float>() == 1);
}

TEST_CASE("LibTorch's random numbers follow the task's seed, high bits included") {
  auto pool = cpu_pool({.workers = 2, .fresh_workers = GENERATE(false, true)});
  const auto with_seed = [&](std::uint64_t seed) {
    return pool.submit<draw>({.seed = seed}).get();
  };
  CHECK(with_seed(5).equal(with_seed(5)));
  CHECK_FALSE(with_seed(5).equal(with_seed(5 + (std::uint64_t{1} << 32U))));
  CHECK_FALSE(pool.submit<draw>().get().equal(pool.submit<draw>().get()));
}

TEST_CASE("a tensor too large for RAM fails its task as out of memory") {
  auto pool = cpu_pool({.workers = 1});
  try {
    pool.submit<hoard>().get();
    FAIL("the task succeeded");
  } catch (const drover::task_error& e) {
    CHECK(e.kind() == drover::failure::out_of_memory);
    CHECK_THAT(e.what(), ContainsSubstring("DefaultCPUAllocator"));
  }
}

int main(int argc, char** argv) {
  drover::init(argc, argv);
  if (argc == 4 && std::string_view(argv[1]) == "--scenario") {
    drover::detail::write_atomically(argv[3], scenario(argv[2]));
    return 0;
  }
  return Catch::Session().run(argc, argv);
}
