# shellcheck shell=bash
# Runs clang-tidy for ./dev lint. Source it after common.sh, and set $folder to a configured build.
#
# Most of a source's time goes to parsing LibTorch and drover, so most sources take them from a
# precompiled header, in which nothing is checked. drover's headers are checked in the two runtimes
# and in the suite torch_gpu, which between them include all, and take none.
# shellcheck disable=SC2154 # root, deps, huge_pages and folder

# Prints which precompiled header a source takes: torch, plain or none.
precompiled_for() {
  case ${1#"$root"/} in
    cmake/package/* | */torch_gpu_tests.dir/*) echo none ;;
    */lstm/arguments.cpp | */library.cpp | */stale_attributes.cpp | */device_without_cuda_tests.dir/*)
      echo none # these are compiled with other options
      ;;
    tests/simulator/* | tests/rehearsal/* | */rehearsal_operators.dir/*) echo none ;;
    */lstm_example*_tests.dir/*) echo plain ;;
    examples/torch/* | tests/soak/fits.cpp | */torch_examples.cpp | */tests/torch*/* | */bench_torch.dir/* | */bench_gpu.dir/*)
      echo torch
      ;;
    *) echo plain ;;
  esac
}

# precompile torch|plain
precompile() {
  local prefix=$deps/build flags=(-DDROVER_WITH_CUDA -isystem "$deps/build/targets/x86_64-linux/include")
  if [[ $1 == torch ]]; then flags=(-DDROVER_SEPARATE_TORCH -isystem "$prefix/include/torch/csrc/api/include"); fi
  # The first three options make the compiler choose the C++ library that clang-tidy does.
  "$deps/lint/bin/clang++" --no-default-config --target=x86_64-conda-linux-gnu \
    -ccc-install-dir "$prefix/bin" -std=c++20 -fpch-instantiate-templates \
    -DDROVER_SEPARATE_COMPILATION -isystem "$root/include" -isystem "$prefix/include" "${flags[@]}" \
    -x c++-header "$root/cmake/dev/precompiled.hpp" -o "$folder/$1.pch"
}

# Tidies one source, or precompiles the header of that name.
tidy_step() {
  local header flags=()
  if [[ $1 == torch || $1 == plain ]]; then
    precompile "$1"
    return
  fi
  header=$(precompiled_for "$1")
  # torch_runtime.cpp has the rest.
  if [[ $1 == */torch_gpu_tests.dir/* ]]; then flags=(--extra-arg=-DDROVER_SEPARATE_TORCH); fi
  if [[ $header != none ]]; then flags=(--extra-arg=-include-pch "--extra-arg=$folder/$header.pch"); fi
  "$deps/lint/bin/clang-tidy" --quiet -p "$folder" "${flags[@]}" "$1"
}

# Runs tidy_step on each argument, as many at once as the machine holds.
tidy_steps() (
  export root deps folder GLIBC_TUNABLES=$huge_pages
  export -f precompiled_for precompile tidy_step
  # shellcheck disable=SC2016 # the inner shell expands it
  printf '%s\0' "$@" | xargs --null --max-args=1 --max-procs="$(job_count)" bash -c 'tidy_step "$0"'
)

# tidy [PATH...]: the sources that the build compiles, or those whose paths contain one of these.
tidy() {
  local source header first=() later=() status=0
  local -A headers=()
  while read -r source; do
    # tests/examples joins these into one.
    if (($# == 0)) && [[ $source =~ /examples/torch/[a-z_]+\.cpp$ && $source != */lstm.cpp ]]; then continue; fi
    header=$(precompiled_for "$source")
    if [[ $header == none ]]; then first+=("$source"); else later+=("$source") headers[$header]=1; fi
  done < <(sed -n 's/^ *"file": "\(.*\.c[px][px]\)",\{0,1\}$/\1/p' "$folder/compile_commands.json" |
    grep -v _verify_ | grep -F "$(printf '%s\n' "$@")" | sort --unique)
  ((${#first[@]} + ${#later[@]})) || die "no unit's path contains $*"

  cp "$root/tests/.clang-tidy" "$folder/tests" # where the units are generated
  cp "$root/benchmarks/.clang-tidy" "$folder/benchmarks"
  cp "$root/benchmarks/.clang-tidy" "$folder/examples"
  say "clang-tidy on $((${#first[@]} + ${#later[@]})) sources"
  tidy_steps "${!headers[@]}" "${first[@]}" || status=1
  if ((${#later[@]})); then tidy_steps "${later[@]}" || status=1; fi
  return "$status"
}
