#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <drover/io/detail/tensor_file.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/trial/trial_state.hpp>
#include <drover/sweep/trial.hpp>

namespace drover::detail::trials {

void add_values(checkpoint_contents& contents, const json& values) {
  const auto held = std::make_shared<std::pair<std::string, std::shared_ptr<void>>>(
      json_text(values), std::move(contents.owner));
  const std::string& text = held->first;
  contents.tensors.emplace_back(values_tensor,
                                tensor_ref(text.data(), dtype::uint8, {std::ssize(text)}));
  contents.owner = held;
}

json read_values(const tensor_file& file, std::size_t expected, std::size_t extra) {
  const stored_tensor& stored = file.named(values_tensor);
  std::string text(stored.bytes, '\0');
  file.read(stored.offset, std::as_writable_bytes(std::span(text)));
  json values = parse_json(text);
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
              [=](const tensor_file& file, int loop) {
                json values = read_values(file, count);
                read(values);
                if (loop > 1) for_later_loop->emplace(std::move(values));
              },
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
  detail::trials::make_folder(state_.order().folder);
  return state_.order().folder;
}

}  // namespace drover
