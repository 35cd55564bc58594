#include <catch2/catch_session.hpp>

#include <drover/pool/init.hpp>

int main(int argc, char** argv) {
  drover::init(argc, argv);
  return Catch::Session().run(argc, argv);
}
