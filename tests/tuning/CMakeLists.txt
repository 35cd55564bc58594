drover_add_suite(tuning kills.cpp longer.cpp population.cpp reading.cpp repeats.cpp stacks.cpp stored.cpp)
