# shellcheck shell=bash
# ./dev gpu-bundle and ./dev gpu-check. Source it from dev, whose functions it uses.
# shellcheck disable=SC2154 # root, deps and folder

command_gpu_bundle() {
  local file=${1:-$deps/gpu-bundle.tar.gz} size
  file=$(realpath "$file")
  install_environments build
  # Catch2 was built against this C++ runtime, which also serves any older compiler. Some
  # installations of the toolkit leave out nvml.h.
  (cd "$deps/build" && tar --create --gzip --file "$file" include/{boost,catch2,CLI,nlohmann} \
    lib/cmake/Catch2 share/cmake/{CLI11,nlohmann_json} lib/{libCatch2*.so*,libstdc++.so*,libgcc_s.so.1} \
    targets/x86_64-linux/include/nvml.h)
  size=$(stat --format=%s "$file")
  ((size < 50000000)) || die "$file has $size bytes, which is over 50 MB"
  say "wrote $file ($((size / 1000000)) MB)"
}

# Configures a build with this machine's own tools, and the bundle's libraries.
configure_from_bundle() {
  local bundle=$root/build/dev/gpu-bundle torch
  [[ -f $1 ]] || die "there is no bundle $1. Make it with ./dev gpu-bundle and copy it here."
  have cmake || die "gpu-check needs CMake 3.25 or later on PATH"
  torch=$(python3 -c 'import torch; assert torch.version.cuda; print(torch.utils.cmake_prefix_path)') ||
    die "gpu-check needs a python3 that has PyTorch's CUDA wheel"
  rm -rf "$bundle"
  mkdir -p "$bundle"
  tar --extract --file "$1" --directory "$bundle"

  if have ninja; then export CMAKE_GENERATOR=Ninja; fi
  if ! have nvcc; then export PATH=$PATH:/usr/local/cuda/bin; fi
  configure gpu-check "-DCMAKE_PREFIX_PATH=$torch;$bundle" \
    "-DCMAKE_EXE_LINKER_FLAGS=-L\"$bundle/lib\" -Wl,-rpath,\"$bundle/lib\""
}

# The most telling come first.
gpu_steps=(tests example gpu_sweep gpu_long_sequences gpu_stack_sweep graphed folds gpu_tabular_sweep
  gpu_sweep_1000 gpu_queues gpu_models)

# Sets $program to the target that a step needs, and $step_command.
describe_gpu_step() {
  local example=("$folder/examples/example_lstm" --devices gpu --dir "$folder/runs/$1" "${size[@]}")
  program=example_lstm
  case $1 in
    tests)
      # shellcheck disable=SC2016 # the inner shell expands them
      program=gpu_suites step_command=(bash -c 'ctest --test-dir "$0" --verbose --no-tests=error \
        --label-regex "^gpu$" --output-junit "$0/gpu.xml" && grep "skipped=\"0\"" "$0/gpu.xml"' "$folder")
      ;;
    example) step_command=("${example[@]}") ;;
    graphed) step_command=("${example[@]}" --graph --precision float16) ;;
    folds) step_command=("${example[@]}" --folds 2 --ensemble --workers 1) ;;
    gpu_*)
      program=bench_gpu step_command=(python3 "$root/benchmarks/run.py" "$1" --device cuda:0
        --programs "$folder/benchmarks" --output "$folder/runs" --json "$output/$1.json" "${timing[@]}")
      ;;
  esac
}

# run_in_time NAME COMMAND...: runs it in what is left of $limit seconds, and records its output as
# it comes, and how it ended. At the limit or on a signal, all that it started is ended with it.
run_in_time() {
  local name=$1 start=$SECONDS left=$((limit - SECONDS)) status=0 outcome=passed
  shift
  if ((left <= 0)); then return 1; fi
  say "$name" 2>&1 | tee -a "$output/log.txt"
  PYTHONUNBUFFERED=1 timeout --kill-after=10 "$left" "$@" &> >(tee -a "$output/log.txt") &
  running=$!
  if ((limit == 0)); then kill "$running"; fi # the signal came just before
  wait "$running" || status=$?
  if ((SECONDS >= limit && status != 0)); then
    wait "$running" 2>/dev/null || true # a signal ends the first wait early
    outcome='cut off'
  elif ((status != 0)); then
    outcome="FAILED with status $status"
  fi
  running=''
  echo "$name: $outcome ($((SECONDS - start)) s)" >>"$output/summary.txt"
  return "$status"
}

# Sets $simulated, $bundle, $output, $limit and $chosen.
read_gpu_arguments() {
  while (($#)); do
    case $1 in
      --simulated) simulated=1 ;;
      --output) output=${2:-} && shift && [[ $output ]] || die "--output needs a folder" ;;
      --limit) limit=${2:-} && shift && [[ $limit =~ ^[1-9][0-9]*$ ]] || die "--limit needs seconds" ;;
      *)
        if [[ " ${gpu_steps[*]} " == *" $1 "* ]]; then
          chosen+=("$1")
        elif [[ -f $1 ]]; then
          bundle=$1
        else
          die "\"$1\" is neither a bundle from ./dev gpu-bundle nor a step. The steps are: ${gpu_steps[*]}"
        fi
        ;;
    esac
    shift
  done
}

# Prints the steps that have not passed on these sources, by the build folder's record.
unpassed_gpu_steps() {
  printf '%s\n' "${gpu_steps[@]}" | grep -vxFf "$passed" || true
}

command_gpu_check() {
  local simulated='' bundle=$deps/gpu-bundle.tar.gz output='' limit='' chosen=() running=''
  local targets=() card=() size=() timing=(--rounds 1) step program step_command status=0
  read_gpu_arguments "$@"
  if [[ $simulated ]]; then
    prepare cuda-test
    targets=(rehearse) card=("$folder/tests/rehearsal/rehearse") limit=${limit:-7200}
    size=(--models 2 --epochs 1 --window 2) timing=(--rehearse)
  else
    configure_from_bundle "$bundle"
    limit=${limit:-570}
  fi
  output=$(realpath -m "${output:-$root/build/gpu-check${simulated:+-simulated}}")
  mkdir -p "$output"
  rm -rf "$folder/runs"

  local sources passed
  sources=$(on_files '\.([chi]pp|py|sh|txt|cmake)$' sha256sum | sort | sha256sum)
  passed=$folder/passed-on-${sources:0:16}.txt
  touch "$passed"
  if [[ ! $(unpassed_gpu_steps) ]]; then : >"$passed"; fi
  if ((${#chosen[@]} == 0)); then mapfile -t chosen < <(unpassed_gpu_steps); fi
  for step in "${chosen[@]}"; do
    describe_gpu_step "$step"
    targets+=("$program")
  done

  echo "== ${simulated:+simulated: }${chosen[*]}" >>"$output/summary.txt"
  trap 'limit=0; kill "$running" 2>/dev/null || true' INT TERM HUP
  if run_in_time build cmake --build "$folder" --parallel "$(job_count)" --target "${targets[@]}" &&
    run_in_time card "${card[@]}" python3 -c 'import torch; print(torch.cuda.get_device_name())'; then
    for step in "${chosen[@]}"; do
      ((SECONDS < limit)) || { status=1 && break; }
      describe_gpu_step "$step"
      sed -i "/^$step\$/d" "$passed"
      if run_in_time "$step" "${card[@]}" "${step_command[@]}"; then
        echo "$step" >>"$passed"
      else
        status=1
      fi
    done
  else
    status=1
  fi
  step=$(unpassed_gpu_steps | xargs)
  echo "yet to pass: ${step:-nothing}" >>"$output/summary.txt"
  printf '\n%s\n' "$(<"$output/summary.txt")"
  say "the results are in $output"
  return "$status"
}
