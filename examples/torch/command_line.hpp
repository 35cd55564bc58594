#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace example {

/// A mistake in the arguments.
class usage_error : public std::runtime_error {
 public:
  explicit usage_error(const std::string& what) : std::runtime_error(what + "; see --help") {}
};

/// Nothing unless the whole text is one number.
template <class Number>
std::optional<Number> parse(const std::string& text) {
  Number value{};
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  return parsed.ec == std::errc{} && parsed.ptr == end ? std::optional(value) : std::nullopt;
}

inline int whole_number(const std::string& name, const std::string& digits, int least) {
  const std::optional<int> value = parse<int>(digits);
  if (!value || *value < least) {
    throw usage_error(name + " needs a whole number, " + std::to_string(least) +
                      " or more, not \"" + digits + '"');
  }
  return *value;
}

/// Hands out `--flag`, `--name value` and `--name=value` arguments, each at most once.
class command_line {
 public:
  command_line(int argc, const char* const* argv) : words_(argv + 1, argv + argc) {}

  bool flag(const std::string& name) { return std::erase(words_, name) > 0; }

  std::optional<std::string> text(const std::string& name) {
    auto at = std::ranges::find_if(words_, [&](const std::string& word) {
      return word == name || word.starts_with(name + '=');
    });
    if (at == words_.end()) return std::nullopt;
    std::string value = at->substr(std::min(name.size() + 1, at->size()));
    if (*at == name && at + 1 != words_.end() && !at[1].starts_with("--")) {
      at = words_.erase(at);
      value = *at;
    }
    if (value.empty()) throw usage_error(name + " needs a value");
    words_.erase(at);
    return value;
  }

  std::optional<int> number(const std::string& name, int least = 1) {
    const std::optional<std::string> digits = text(name);
    if (!digits) return std::nullopt;
    return whole_number(name, *digits, least);
  }

  /// The values of `--name a,b,c`, each as `read(name, word)` gives it; none if it is absent.
  template <class Read>
  auto list(const std::string& name, Read read) {
    std::vector<decltype(read(name, name))> values;
    if (const std::optional<std::string> all = text(name)) {
      std::istringstream words(*all + ',');
      for (std::string word; std::getline(words >> std::ws, word, ',');) {
        values.push_back(read(name, word));
      }
    }
    return values;
  }

  /// Call this last.
  void reject_the_rest(const std::string& why = "is unknown or repeated") const {
    if (!words_.empty()) throw usage_error("\"" + words_.front() + "\" " + why);
  }

 private:
  std::vector<std::string> words_;
};

}  // namespace example
