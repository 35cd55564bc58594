#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <drover/io/detail/tensor_file.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/sealed_file.hpp>
#include <drover/sweep/detail/trial/trial_state.hpp>
#include <drover/sweep/trial.hpp>

namespace drover::detail::trials {

void add_values(checkpoint_contents& contents, const json& values) {
  const auto held = std::make_shared<std::pair<std::string, std::shared_ptr<void>>>(
      json_text(values), std::move(contents.owner));
  contents.tensors.emplace_back(values_tensor, text_tensor(held->first));
  contents.owner = held;
}

json read_values(const tensor_file& file, std::size_t expected, std::size_t extra) {
  json values = parse_json(text_in(file, values_tensor));
  if (values.size() != expected + extra) {
    fail("it holds ", values.size() - extra, " parts, and the trial now keeps ", expected,
         ". Keep the same ones, or delete its folder to start the trial again");
  }
  return values;
}

kept_variables plain_variables(std::size_t count, const std::function<json()>& write,
                               const std::function<void(const json&)>& read) {
  const auto for_later_loop = std::make_shared<std::optional<json>>();
  return {.gather =
              [write](save_kind /*kind*/) {
                checkpoint_contents contents;
                add_values(contents, write());
                return contents;
              },
          .restore =
              [=](const tensor_file& file, const restore_request& request) {
                json values = read_values(file, count);
                if (request.amend) request.amend(values);
                read(values);
                if (request.loop > 1) for_later_loop->emplace(std::move(values));
              },
          .initial = write,
          // What the code between two loops does to them, it had done by the checkpoint's time.
          .loop_resumes =
              [=] {
                const std::optional<json> values = std::exchange(*for_later_loop, std::nullopt);
                if (values && json_text(write()) != json_text(*values)) read(*values);
              }};
}

}  // namespace drover::detail::trials

namespace drover {

const std::filesystem::path& trial::dir() const {
  detail::trials::make_folder(state_->order().folder);
  return state_->plain_folder();
}

}  // namespace drover
