// The words of a compiled step, with one sample in each lane of a vector.

namespace program {

// clang-format off: each part needs those before it
#include <drover/kernels/lanes/program/moves.hpp>
#include <drover/kernels/lanes/program/sums.hpp>
#include <drover/kernels/lanes/program/normalise.hpp>
#include <drover/kernels/lanes/program/functions.hpp>
// clang-format on

inline constexpr word words[]{{"load", load_rows<float, false>},
                              {"load double", load_rows<double, false>},
                              {"load int64", load_rows<std::int64_t, false>},
                              {"load int32", load_rows<std::int32_t, false>},
                              {"load byte", load_rows<std::uint8_t, false>},
                              {"load gradient", load_rows<float, true>},
                              {"store", store_rows},
                              {"look up", look_up},
                              {"look up gradient", look_up_gradient},
                              {"dropout mask", dropout_mask},
                              {"require", require},
                              {"product", product<ending::plain>},
                              {"rectified product", product<ending::rectified>},
                              {"masked product", product<ending::masked>},
                              {"outer product", outer_product},
                              {"affine", affine},
                              {"dot", dot},
                              {"sum", sum},
                              {"normalise", normalise},
                              {"normalise gradient", normalise_gradient},
                              function<relu, 1, keeping::result>("relu"),
                              function<sigmoid, 1, keeping::result>("sigmoid"),
                              function<hyperbolic_tangent, 1, keeping::result>("tanh"),
                              function<gelu, 1, keeping::slope>("gelu"),
                              function<exp, 1, keeping::result>("exp"),
                              function<expm1, 1>("expm1"),
                              function<log, 1>("log"),
                              function<log1p, 1>("log1p"),
                              function<sqrt, 1, keeping::result>("sqrt"),
                              function<square, 1>("square"),
                              function<abs, 1>("abs"),
                              function<sin, 1>("sin"),
                              function<cos, 1>("cos"),
                              function<pow, 1>("pow"),
                              function<multiply, 2>("multiply"),
                              function<divide, 2>("divide"),
                              function<maximum, 2>("maximum"),
                              function<first_largest, 2>("first largest"),
                              function<second_learns, 2>("first with the gradient of second"),
                              function<less, 0>("less"),
                              function<less_or_equal, 0>("less or equal"),
                              function<equal, 0>("equal"),
                              function<choose, 2>("choose")};

inline constexpr program_form form{.name = form_name, .words = words};

}  // namespace program
