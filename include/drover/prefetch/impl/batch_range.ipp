#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <drover/prefetch/batch_range.hpp>
#include <drover/prefetch/detail/pipeline.hpp>
#include <drover/prefetch/detail/recipe.hpp>

namespace drover::detail {

cursor::cursor(std::shared_ptr<pipeline> line, std::int64_t epoch)
    : line_(std::move(line)),
      plan_(std::make_shared<const epoch_plan>(line_->steps().plan(epoch))) {}

}  // namespace drover::detail
