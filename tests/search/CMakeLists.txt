drover_add_suite(search perturb.cpp random_search.cpp space.cpp tpe.cpp)
