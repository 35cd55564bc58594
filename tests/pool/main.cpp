#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <thread>

#include <catch2/catch_session.hpp>

#include <drover/pool/detail/task/program.hpp>

#include "helpers.hpp"

int main(int argc, char** argv) {
  using drover::detail::environment_value;
  const std::string scenario = argc == 3 && argv[1] == std::string("--scenario") ? argv[2] : "";
  const bool relaunched = !environment_value(drover::detail::role_variable).empty();
  const std::string_view quirk = environment_value("TEST_QUIRK");

  if (quirk == "thread before init") std::thread(pool_test::block_forever).detach();
  if (quirk == "OpenMP") {  // it binds this thread as it starts, as GNU's does while it loads
    if (void* const library = ::dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL)) {
      reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_num_places"))();
    }
  }
  if (quirk == "print before init") std::puts("banner");
  if (quirk == "hang before init" && relaunched) pool_test::block_forever();
  if (quirk != "no init" && (quirk != "init in the parent only" || !relaunched)) {
    drover::init(argc, argv);
  }
  if (scenario.empty()) return Catch::Session().run(argc, argv);

  ::setpgid(0, 0);
  for (const int signal : {SIGINT, SIGTERM, SIGTSTP}) std::signal(signal, SIG_DFL);
  try {
    return pool_test::scenarios().at(scenario)();
  } catch (const std::exception& e) {
    pool_test::say("error: ", e.what());
    return EXIT_FAILURE;
  }
}
