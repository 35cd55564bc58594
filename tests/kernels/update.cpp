// An optimiser's step without LibTorch, so that the sanitizers see it.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <drover/kernels/forms.hpp>

#include "support/kernel_forms.hpp"

TEST_CASE("an update follows its rule, and keeps within its arrays") {
  using namespace drover::detail::kernels;
  auto forms = supported_update_forms();
  forms.push_back(&sixteen_lanes::optimiser::form);
  const std::int64_t count = GENERATE(1, 16, 37, 2100);
  const bool adaptive = GENERATE(false, true);
  const auto filled = [&](float value) {
    return std::vector(static_cast<std::size_t>(count), value);
  };
  for (const update_form* form : forms) {
    auto weights = filled(1);
    auto gradients = filled(4);
    auto first = filled(1);
    auto second = filled(1);
    CHECK(form->squares(gradients.data(), count) == static_cast<double>(16 * count));
    form->scale(gradients.data(), count, 0.5);
    form->update({.decay = 1,
                  .first_keep = 2,
                  .rate = 2,
                  .gradient_rate = 1,
                  .second_keep = 7,
                  .second_add = 1,
                  .shrink = 3,
                  .root_scale = 2,
                  .eps = 2},
                 {count, weights.data(), gradients.data(), first.data(),
                  adaptive ? second.data() : nullptr});
    CHECK((first == filled(5) && second == filled(adaptive ? 16 : 1) &&
           weights == filled(adaptive ? 2 : -12)));
  }
}
