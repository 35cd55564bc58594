// The entry point, and the cases on gangs and device errors.

#include <cstdint>
#include <string_view>
#include <vector>

#include <drover/torch/data_parallel.hpp>

#include "card.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;

double look_up(std::int64_t index) {
  const torch::Device device = drover::torch_device();
  const torch::Tensor values = torch::arange(4, device);
  return values.index_select(0, torch::full({1}, index, device)).item<double>();
}

/// Rank r's gradient is r + 1.
torch::Tensor learn_together(const drover::gang& gang) {
  const torch::Device device = drover::torch_device();
  torch::nn::Linear net(torch::nn::LinearOptions(3, 1).bias(false));
  torch::nn::init::constant_(net->weight, 10 + gang.rank());
  net->to(device);
  drover::broadcast_parameters(gang, net);
  net(torch::full({1, 3}, static_cast<double>(gang.rank() + 1), device)).sum().backward();
  drover::average_gradients(gang, net);
  TORCH_CHECK(net->weight.grad().is_cuda());
  return (net->weight - net->weight.grad()).detach().cpu();
}

}  // namespace

TEST_CASE("a device-side assertion fails its own task, and costs the next one nothing") {
  drover::process_pool pool{on_first_card()};
  auto bad = pool.submit<look_up>(std::int64_t{7});
  auto good = pool.submit<look_up>(std::int64_t{3});
  CHECK_THAT(error_of(bad).what(), ContainsSubstring("device-side assert"));
  CHECK(good.get() == 3);
  REQUIRE(good.attempts().size() == 1);
  CHECK(good.attempts().back().pid != bad.attempts().front().pid);
}

TEST_CASE("a gang on the GPU starts from one model and averages its gradients") {
  drover::process_pool pool{on_first_card(2)};
  const auto weights = drover::launch<learn_together>(pool, {.size = 2, .own_gpu = false}).get();
  REQUIRE(weights.size() == 2);
  for (const torch::Tensor& each : weights) CHECK(each.equal(torch::full({1, 3}, 8.5)));
}

int main(int argc, char** argv) {
  drover::init(argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "subject") return run_subject(argv[2]);
  return Catch::Session().run(argc, argv);
}
