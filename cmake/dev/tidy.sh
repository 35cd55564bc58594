# shellcheck shell=bash
# Runs clang-tidy for ./dev lint. Source it after common.sh, and set $folder to a configured build.
#
# Most of a source's time goes to parsing LibTorch and drover, so many sources take them from a
# precompiled header, in which nothing is checked. drover's headers are checked in the suites that
# take none, and its torch layer, which is never precompiled, in every source that includes it.
# shellcheck disable=SC2154 # root, deps and folder

# Prints which precompiled header a source takes: torch, plain or none.
precompiled_for() {
  case ${1#"$root"/} in
    */sequence_data.cpp) echo none ;; # it is optimised, and the headers are not
    */tests/torch_gpu/*) echo none ;; # the code for CUDA LibTorch is checked here
    */lstm_example_tests.dir/*) echo plain ;;
    examples/torch/* | */tests/torch*/* | */bench_torch.dir/* | */bench_gpu.dir/*) echo torch ;;
    examples/* | tests/fuzz/* | tests/soak/* | */bench_*.dir/*) echo plain ;;
    *) echo none ;;
  esac
}

# precompile torch|plain
precompile() {
  local prefix=$deps/build flags=(-DDROVER_WITH_CUDA -isystem "$deps/build/targets/x86_64-linux/include")
  if [[ $1 == torch ]]; then flags=(-isystem "$prefix/include/torch/csrc/api/include"); fi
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
  if [[ $header != none ]]; then flags=(--extra-arg=-include-pch "--extra-arg=$folder/$header.pch"); fi
  "$deps/lint/bin/clang-tidy" --quiet -p "$folder" "${flags[@]}" "$1"
}

# Runs tidy_step on each argument, as many at once as the machine holds.
tidy_steps() (
  export root deps folder
  export -f precompiled_for precompile tidy_step
  # shellcheck disable=SC2016 # the inner shell expands it
  printf '%s\0' "$@" | xargs --null --max-args=1 --max-procs="$(job_count)" bash -c 'tidy_step "$0"'
)

# tidy [PATH...]: the sources that the build compiles, or those whose paths contain one of these.
tidy() {
  local source header first=() later=() status=0
  local -A headers=()
  while read -r source; do
    header=$(precompiled_for "$source")
    if [[ $header == none ]]; then first+=("$source"); else later+=("$source") headers[$header]=1; fi
  done < <(sed -n 's/^ *"file": "\(.*\.c[px][px]\)",\{0,1\}$/\1/p' "$folder/compile_commands.json" |
    grep -v _verify_ | grep -F "$(printf '%s\n' "$@")" | sort --unique)
  ((${#first[@]} + ${#later[@]})) || die "no unit's path contains $*"

  cp "$root/tests/.clang-tidy" "$folder/tests" # where the units are generated
  cp "$root/benchmarks/.clang-tidy" "$folder/benchmarks"
  say "clang-tidy on $((${#first[@]} + ${#later[@]})) sources"
  tidy_steps "${!headers[@]}" "${first[@]}" || status=1
  if ((${#later[@]})); then tidy_steps "${later[@]}" || status=1; fi
  return "$status"
}
