#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include <drover/io/detail/tensor_file.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/trial/trial_state.hpp>
#include <drover/sweep/trial.hpp>

namespace drover::detail::trials {

json read_values(const tensor_file& file, std::size_t expected) {
  const stored_tensor& stored = file.named(values_tensor);
  std::string text(stored.bytes, '\0');
  file.read(stored.offset, std::as_writable_bytes(std::span(text)));
  json values = parse_json(text);
  if (values.size() != expected) {
    fail("it holds ", values.size(), " parts, and the trial now keeps ", expected,
         ". Keep the same ones, or delete it to start the trial again");
  }
  return values;
}

}  // namespace drover::detail::trials

namespace drover {

const std::filesystem::path& trial::dir() const {
  detail::trials::make_folder(state_.order().folder);
  return state_.order().folder;
}

}  // namespace drover
