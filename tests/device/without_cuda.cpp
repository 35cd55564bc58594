#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/device.hpp>
#include <drover/device/detail/driver_probe.hpp>
#include <drover/device/detail/survey.hpp>

TEST_CASE("a program built without the toolkit's headers finds no GPU and says why") {
  CHECK(drover::visible_gpus().empty());
  CHECK_THAT(drover::detail::gpu_survey().why_none(),
             Catch::Matchers::ContainsSubstring("built without CUDA support"));
  CHECK_FALSE(drover::detail::cuda_driver_started());
}
