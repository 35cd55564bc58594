# shellcheck shell=bash
# ./dev gpu-bundle and ./dev gpu-check. Source it from dev, whose functions it uses.
# shellcheck disable=SC2154 # root, deps and folder

command_gpu_bundle() {
  local file=${1:-$deps/gpu-bundle.tar.gz} size
  file=$(realpath "$file")
  install_environments build
  # Catch2 was built against this C++ runtime, which also serves any older compiler. Some
  # installations of the toolkit leave out nvml.h.
  (cd "$deps/build" && tar --create --gzip --file "$file" include/{boost,catch2,nlohmann} \
    lib/cmake/Catch2 share/cmake/nlohmann_json lib/{libCatch2*.so*,libstdc++.so*,libgcc_s.so.1} \
    targets/x86_64-linux/include/nvml.h)
  size=$(stat --format=%s "$file")
  ((size < 50000000)) || die "$file has $size bytes, which is over 50 MB"
  say "wrote $file ($((size / 1000000)) MB)"
}

# gpu_step TITLE COMMAND...: runs a step in what is left of $limit seconds, and notes how it ended.
gpu_step() {
  local title=$1 start=$SECONDS outcome=passed
  shift
  say "$title" 2>&1 | tee -a "$record"
  if ((SECONDS >= limit)); then
    outcome='FAILED: no time left'
  else
    timeout --foreground --kill-after=5 $((limit - SECONDS)) "$@" 2>&1 | tee -a "$record" ||
      outcome="FAILED with status $?"
  fi
  summary+="$title: $outcome ($((SECONDS - start)) s)"$'\n'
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

command_gpu_check() {
  local targets=(gpu_suites example_lstm bench_gpu) record=$root/build/gpu-check.txt summary=''
  local limit=590 card=() size=() timing=(--rounds 1)
  if [[ ${1:-} == --simulated ]]; then
    prepare cuda-test
    targets+=(rehearse) record=$root/build/gpu-check-simulated.txt limit=7200
    card=("$folder/tests/rehearsal/rehearse") size=(--models 2 --epochs 1 --window 2) timing=(--rehearse)
  else
    configure_from_bundle "${1:-$deps/gpu-bundle.tar.gz}"
  fi
  rm -rf "$record" "$folder/runs"

  gpu_step 'build' cmake --build "$folder" --parallel "$(job_count)" --target "${targets[@]}"
  if [[ $summary != *FAILED* ]]; then
    local example=("${card[@]}" "$folder/examples/example_lstm" --devices gpu "${size[@]}")
    gpu_step 'a GPU is present' "${card[@]}" python3 -c 'import torch; print(torch.cuda.get_device_name())'
    gpu_step 'device tests' "${card[@]}" ctest --test-dir "$folder" --verbose --no-tests=error \
      --label-regex '^gpu$' --output-junit "$folder/gpu.xml"
    gpu_step 'no suite was skipped' grep -q 'skipped="0"' "$folder/gpu.xml"
    gpu_step 'main example' "${example[@]}" --dir "$folder/runs/eager"
    gpu_step 'main example, graphed in float16' "${example[@]}" --dir "$folder/runs/graphed" \
      --graph --precision float16
    gpu_step 'main example, stacked and graphed' "${example[@]}" --dir "$folder/runs/stacked" \
      --graph --stack --repeats 2 --workers 1
    gpu_step 'benchmarks' "${card[@]}" python3 "$root/benchmarks/run.py" gpu --device cuda:0 \
      --programs "$folder/benchmarks" --output "$root/build" "${timing[@]}"
  fi
  printf '\n%s' "$summary" | tee -a "$record"
  say "all of this is in $record"
  [[ $summary != *FAILED* ]]
}
