// Measures drover on a GPU:
//
//   bandwidth  the queue's bytes a second against a bare copy from pinned memory
//   batches    batches a second; gpu_dataloader.py gives DataLoader's for the same workloads
//   models     models an hour against workers per GPU
//
// Name some of these to run only them. --cpu runs the last two without a GPU.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/DeviceAccelerator.h>
#include <torch/torch.h>

#include <drover/drover.hpp>
#include <drover/torch.hpp>

namespace {

/// The same as in gpu_dataloader.py.
struct workload {
  const char* name;
  std::vector<std::int64_t> sizes;  ///< of the inputs; each sample also has an int64 target
  torch::ScalarType type;
  std::int64_t batch_size;
};

workload tabular() { return {"tabular", {262144, 64}, torch::kFloat32, 256}; }
workload sequences() { return {"sequences", {65536, 128, 16}, torch::kFloat32, 256}; }
workload images() { return {"images", {8192, 3, 224, 224}, torch::kUInt8, 256}; }

struct dataset {
  drover::shared_tensor inputs;
  drover::shared_tensor targets;
};

dataset make_dataset(const workload& work) {
  const drover::arena arena;
  const auto inputs = arena.allocate(drover::to_dtype(work.type), work.sizes);
  drover::as_torch(inputs).random_(0, 2);
  return {inputs.freeze(), drover::to_shared(arena, torch::randint(10, {work.sizes[0]}))};
}

void await(const torch::Device& device) {
  if (device.is_cuda()) at::accelerator::synchronizeDevice(0);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return drover::seconds(std::chrono::steady_clock::now() - start).count();
}

/// Items a second: the median of three runs of at least a second, after one pass to warm up.
/// `pass` returns how many items it moved.
template <class Pass>
double rate(const torch::Device& device, Pass pass) {
  pass();
  await(device);
  std::array<double, 3> runs{};
  for (double& run : runs) {
    const auto start = std::chrono::steady_clock::now();
    std::int64_t items = 0;
    while (seconds_since(start) < 1) {
      items += pass();
      await(device);
    }
    run = static_cast<double>(items) / seconds_since(start);
  }
  std::ranges::sort(runs);
  return runs[1];
}

/// Shuffled batches a second, delivered to `device`.
double queue_rate(const dataset& data, const torch::Device& device, drover::queue_options options) {
  options.shuffle = true;
  drover::prefetch_queue batches{drover::rows(data.inputs, data.targets), options};
  return rate(device, [&, epoch = 0]() mutable {
    std::int64_t count = 0;
    for ([[maybe_unused]] auto&& batch : drover::as_torch(batches.epoch(epoch++), device)) ++count;
    return count;
  });
}

void measure_bandwidth(const torch::Device& device) {
  const workload work = images();
  const dataset data = make_dataset(work);
  const torch::Tensor pinned =
      drover::as_torch(data.inputs).slice(0, 0, work.batch_size).pin_memory();
  const torch::Tensor landed = torch::empty_like(pinned, device);
  const double bare = rate(device, [&] {
    constexpr std::int64_t copies = 32;
    for (std::int64_t n = 0; n < copies; ++n) landed.copy_(pinned, /*non_blocking=*/true);
    return copies;
  });

  const double gigabytes = static_cast<double>(pinned.nbytes()) / 1e9;
  std::printf("Bandwidth, in batches of %.0f MB (target: 90%% of the bare copy)\n",
              gigabytes * 1e3);
  std::printf("  %-24s %7.1f GB/s\n", "bare pinned copy", bare * gigabytes);
  const auto report = [&](const std::string& label, const drover::queue_options& options) {
    const double queued = queue_rate(data, device, options);
    std::printf("  %-24s %7.1f GB/s %5.0f%%\n", label.c_str(), queued * gigabytes,
                100 * queued / bare);
  };
  report("queue, default threads", {.batch_size = work.batch_size});
  for (const int threads : {8, 12}) {
    if (std::cmp_greater_equal(threads, drover::usable_cpus())) break;
    report("queue, " + std::to_string(threads) + " threads",
           {.batch_size = work.batch_size, .threads = threads});
  }
}

void measure_batches(const torch::Device& device) {
  std::printf("Shuffled batches delivered to %s (target: twice DataLoader's)\n",
              device.str().c_str());
  for (const workload& work : {tabular(), sequences(), images()}) {
    std::printf("  %-10s %9.0f batches/s\n", work.name,
                queue_rate(make_dataset(work), device, {.batch_size = work.batch_size}));
  }
}

/// Trains a small classifier for `steps` steps and returns its last loss.
double train(drover::shared_tensor x, drover::shared_tensor y, int steps) {
  torch::nn::Sequential net(torch::nn::Linear(x.shape()[1], 256), torch::nn::ReLU(),
                            torch::nn::Linear(256, 256), torch::nn::ReLU(),
                            torch::nn::Linear(256, 10));
  net->to(drover::torch_device());
  torch::optim::Adam adam(net->parameters(), 1e-3);
  drover::prefetch_queue batches{
      drover::rows(x, y), {.batch_size = 256, .shuffle = true, .seed = drover::this_task::seed()}};
  for (int epoch = 0;; ++epoch) {
    for (auto [inputs, targets] : drover::as_torch(batches.epoch(epoch))) {
      adam.zero_grad();
      const torch::Tensor loss =
          torch::nn::functional::cross_entropy(net->forward(inputs), targets);
      loss.backward();
      adam.step();
      if (--steps == 0) return loss.item<double>();
    }
  }
}

void measure_models(const torch::Device& device) {
  constexpr std::size_t models_per_worker = 3;
  const int steps = device.is_cuda() ? 3000 : 100;
  const dataset data = make_dataset(tabular());
  std::printf("Models of %d steps on one %s, %zu for each worker, start-up included\n", steps,
              device.is_cuda() ? "GPU" : "machine", models_per_worker);
  double alone = 0;
  for (std::size_t workers = 1; workers <= 8; workers *= 2) {
    if (workers > drover::usable_cpus()) break;
    const auto start = std::chrono::steady_clock::now();
    drover::process_pool pool{{.workers = workers, .devices = device.is_cuda() ? "0" : "cpu"}};
    std::vector<drover::future<double>> models;
    while (models.size() < models_per_worker * workers) {
      models.push_back(pool.submit<train>(data.inputs, data.targets, steps));
    }
    for (auto& model : models) static_cast<void>(model.get());
    const double hourly = 3600 * static_cast<double>(models.size()) / seconds_since(start);
    if (workers == 1) alone = hourly;
    std::printf("  %zu at once %9.0f models/h %5.2fx\n", workers, hourly, hourly / alone);
  }
}

int run(std::set<std::string_view> parts) {
  const bool on_cpu = parts.erase("--cpu") != 0;
  const std::set<std::string_view> all{"bandwidth", "batches", "models"};
  if (!std::ranges::includes(all, parts)) {
    std::fputs("usage: bench_gpu [--cpu] [bandwidth] [batches] [models]\n", stderr);
    return 2;
  }
  if (parts.empty()) parts = all;

  const std::vector<drover::gpu> gpus = drover::visible_gpus();
  if (!on_cpu && (gpus.empty() || !torch::cuda::is_available())) {
    std::puts(gpus.empty() ? "skipped: there is no GPU" : "skipped: this LibTorch cannot use CUDA");
    return 0;
  }
  const torch::Device device = on_cpu ? torch::Device(torch::kCPU) : torch::Device(torch::kCUDA, 0);
  std::printf("%s, %zu CPUs\n", on_cpu ? "No GPU" : gpus[0].name.c_str(), drover::usable_cpus());
  if (parts.contains("bandwidth") && !on_cpu) measure_bandwidth(device);
  if (parts.contains("batches")) measure_batches(device);
  if (parts.contains("models")) measure_models(device);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  drover::init(argc, argv);
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& failed) {
    std::fprintf(stderr, "%s\n", failed.what());
    return 1;
  }
}
