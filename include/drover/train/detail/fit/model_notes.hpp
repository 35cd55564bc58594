#pragma once

// What the file of a fitted model says beside its tensors. The names of these fields are the file's
// keys, so none may change.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <drover/sweep/detail/store/encode.hpp>
#include <drover/torch/tensor.hpp>
#include <drover/train/learner.hpp>

namespace drover::detail::fits {

using trials::json;

inline constexpr int model_version = 1;
inline constexpr const char* model_note = "drover.model";

/// An enumerator that is stored by its name.
template <class Enum, std::size_t Count>
struct named {
  Enum value{};
  friend bool operator==(const named&, const named&) = default;
};

inline std::string_view to_string(target_kind kind) {
  constexpr std::array names{"as_given", "numbers", "classes", "probabilities"};
  return names.at(static_cast<std::size_t>(kind));
}

struct input_form {
  using format = trials::extensible;
  named<dtype, dtype_count> type{};  ///< as the model takes it
  int feature_dim = -1;              ///< of a sample; -1 if it has one scale
  bool scaled = false;
};

struct target_form {
  using format = trials::extensible;
  named<target_kind, 4> kind{};
  std::vector<double> labels{};  ///< of the classes, if it has any
  std::vector<double> quantiles{};
  shape outputs{};  ///< of one sample
  int feature_dim = -1;
  bool scaled = false;
  bool integers = false;  ///< whether a loss that takes them as given gets int64
};

/// One of the models whose predictions are averaged.
struct member_form {
  using format = trials::extensible;
  std::string prefix{};  ///< of its tensors' names
  json config{};
  double weight = 1;
  int draw = 0;
  std::uint64_t seed = 0;  ///< of LibTorch, when it was built
  int epochs = 0;
  std::int64_t window = 0;
  std::vector<input_form> inputs{};
  target_form target{};
};

struct model_notes {
  using format = trials::extensible;
  int version = model_version;
  std::vector<shape> inputs{};  ///< of one sample, as is the target
  shape target{};
  std::int64_t classes = 0;
  std::vector<bool> padded{};  ///< by input
  bool walks_forward = false;  ///< if so, only the last member counts
  std::vector<member_form> members{};

  [[nodiscard]] fit_context context(int draw) const { return {inputs, target, classes, draw}; }
};

/// It is empty if the model is alone in its file.
inline std::string prefix_of(std::size_t member, std::size_t count) {
  return count == 1 ? "" : concat(member, '/');
}

/// "x", "x2" and so on, which "_mean" and "_stddev" follow. The target is "y".
inline std::string name_of_input(std::size_t input) {
  return input == 0 ? "x" : concat('x', input + 1);
}

/// After a member's prefix: what it gave for `member::check`.
inline constexpr const char* check_name = "drover/check";

/// In a trial's file: what a fold's model gave for the samples that it held out.
inline std::string held_out_name(std::size_t fold) { return concat("drover/held_out/", fold); }

}  // namespace drover::detail::fits

template <class Enum, std::size_t Count>
struct drover::codec<drover::detail::fits::named<Enum, Count>> {
  using named = detail::fits::named<Enum, Count>;

  static std::string encode(named each) {
    using detail::fits::to_string;
    return std::string(to_string(each.value));
  }
  static named decode(const std::string& name) {
    for (std::size_t i = 0; i != Count; ++i) {
      if (encode({static_cast<Enum>(i)}) == name) return {static_cast<Enum>(i)};
    }
    detail::trials::fail_json("it has the unknown name ", detail::excerpt(name));
  }
};
