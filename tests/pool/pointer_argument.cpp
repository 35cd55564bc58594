// Must not compile: a pointer means nothing in another process.

#include <drover/pool/detail/wire/signature.hpp>

struct config {
  const float* data;
};

void train(config);

auto call = drover::detail::task_binding<train, void>::make(config{});
