#include <exception>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include <drover/pool.hpp>

#include "side.hpp"

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto& sides = bench::side::all();
  if (words.empty() || !sides.contains(words[0])) {
    std::cerr << "This program plays one side of a benchmark; run them with ./dev bench.\n";
    return 2;
  }
  sides.at(words[0])(std::span(words).subspan(1));
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
