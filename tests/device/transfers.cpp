// These run on the simulated driver in one suite, and on a real GPU in another.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/device.hpp>
#include <drover/device/detail/handles.hpp>
#include <drover/device/detail/survey.hpp>

#include "simulator/machine.hpp"

using namespace drover::detail;

namespace {

/// A simulated machine if the simulated driver is the one at hand; skips the case without a GPU.
class any_gpu {
 public:
  any_gpu() {
    if (simulator::in_use()) {
      machine_.emplace(simulator::description{.delay_one_in = 1});
    }
    const gpu_survey survey;
    if (survey.gpus().empty()) SKIP(survey.why_none());
  }
  ~any_gpu() {
    if (machine_) CHECK(machine_->violations().empty());
  }

 private:
  std::optional<simulator::machine> machine_;
};

using numbers = std::vector<std::uint32_t>;

numbers counting_from(std::uint32_t first) {
  numbers values(1 << 16);
  std::iota(values.begin(), values.end(), first);  // NOLINT(modernize-use-ranges): not in C++20
  return values;
}

numbers read_back(const gpu_context& context, const gpu_stream& stream,
                  const device_allocation& memory) {
  numbers values(memory.size() / sizeof(std::uint32_t));
  const context_scope scope = context.enter();
  REQUIRE(CUDA_DRIVER(cuMemcpyDtoHAsync)(values.data(),
                                         reinterpret_cast<CUdeviceptr>(memory.data()),
                                         memory.size(), stream.get()) == CUDA_SUCCESS);
  stream.drain();
  return values;
}

CUcontext current_context() {
  CUcontext current = nullptr;
  REQUIRE(CUDA_DRIVER(cuCtxGetCurrent)(&current) == CUDA_SUCCESS);
  return current;
}

}  // namespace

TEST_CASE_METHOD(any_gpu, "the first visible GPU is CUDA's device 0") {
  const std::vector<drover::gpu> gpus = drover::visible_gpus();
  const gpu_context context(0);
  CHECK(cuda_driver_started());
  CHECK(gpus.at(0).uuid.substr(4) == uuids_by_ordinal(driver()).at(0));
}

TEST_CASE_METHOD(any_gpu, "a copy from pinned memory is seen by a stream that waits for it") {
  const gpu_context context(0);
  numbers source = counting_from(0);
  const device_allocation memory(context, source.size() * sizeof source[0]);
  const host_registration pinned(context, source.data(), memory.size());
  CHECK(pinned.refusal().empty());
  CHECK(pinned.pinned_bytes() == memory.size());

  const gpu_stream copier(context);
  const gpu_stream reader(context);
  const gpu_event copied(context);
  CHECK(copied.reached());
  for (std::uint32_t round = 1; round <= 20; ++round) {
    std::ranges::copy(counting_from(round), source.begin());
    copier.copy_to_device(memory.data(), source.data(), memory.size());
    copied.record(copier.get());
    copied.hold_back(reader.get());
    REQUIRE((read_back(context, reader, memory) == source));
    CHECK(copied.reached());
  }
}

TEST_CASE_METHOD(any_gpu, "memory that cannot be pinned is reported, and still copies") {
  const gpu_context context(0);
  numbers source = counting_from(5);
  const device_allocation memory(context, source.size() * sizeof source[0]);
  const host_registration first(context, source.data(), memory.size());
  const host_registration again(context, source.data(), memory.size());
  CHECK(again.pinned_bytes() == 0);
  CHECK_THAT(again.refusal(), Catch::Matchers::ContainsSubstring("(712)"));

  const gpu_stream stream(context);
  stream.copy_to_device(memory.data(), source.data(), memory.size());
  CHECK((read_back(context, stream, memory) == source));
}

TEST_CASE_METHOD(any_gpu, "any thread may use and drop driver objects, and none stays current") {
  const numbers source = counting_from(9);
  std::optional<gpu_context> context(0);
  std::optional<device_allocation> memory(std::in_place, *context, source.size() * 4);
  std::optional<gpu_stream> stream(*context);
  CHECK(current_context() == nullptr);

  std::thread([&] {
    stream->copy_to_device(memory->data(), source.data(), memory->size());
  }).join();
  CHECK((read_back(*context, *stream, *memory) == source));
  stream->copy_to_device(memory->data(), source.data(), memory->size());
  context.reset();
  std::thread([&] {
    stream.reset();
    memory.reset();
  }).join();
  CHECK(current_context() == nullptr);
}

TEST_CASE_METHOD(any_gpu, "empty ranges need no driver call") {
  const gpu_context context(0);
  const device_allocation nothing(context, 0);
  CHECK(nothing.data() == nullptr);
  CHECK(host_registration(context, nullptr, 0).refusal().empty());
  CHECK_NOTHROW(gpu_stream(context).copy_to_device(nullptr, nullptr, 0));
}

TEST_CASE_METHOD(any_gpu, "a failed call throws the driver's code and name") {
  const gpu_context context(0);
  try {
    const device_allocation too_large(context, std::size_t{1} << 44U);
    FAIL("16 TiB were granted");
  } catch (const cuda_error& refused) {
    CHECK(refused.code() == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_THAT(refused.what(), Catch::Matchers::ContainsSubstring("CUDA_ERROR_OUT_OF_MEMORY"));
  }
  CHECK_THROWS_WITH(gpu_context(1000), Catch::Matchers::ContainsSubstring("CUDA_VISIBLE_DEVICES"));
}
