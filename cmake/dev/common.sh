# shellcheck shell=bash
# What dev, .ci/run and tests/packaging/run share. Source it from a script that has set -euo pipefail.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
deps=$(realpath "$root/.deps") # several checkouts may share one, through a link
# shellcheck disable=SC2034 # as GLIBC_TUNABLES, it spares a compiler many page faults
huge_pages=glibc.malloc.hugetlb=1

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Runs a command, and shows its output only if it fails.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  if ((status != 0)); then printf '%s\n' "$output" >&2; fi
  return "$status"
}

# Prints how many compilers fit in this machine or container. One that reads LibTorch needs 1.5 GB.
# With an argument, the memory is shared between that many builds.
job_count() {
  if [[ ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local cores bytes=0 name amount period
  cores=$(OMP_NUM_THREADS='' nproc) # nproc would obey that variable
  while read -r name amount _; do
    if [[ $name == MemAvailable: ]]; then bytes=$((amount * 1024)); fi
  done </proc/meminfo
  if read -r amount period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $amount != max ]]; then
    cores=$((amount / period < cores ? amount / period : cores))
  fi
  for name in memory.max memory/memory.limit_in_bytes; do
    if read -r amount 2>/dev/null <"/sys/fs/cgroup/$name" && [[ $amount != max ]]; then
      bytes=$((amount < bytes ? amount : bytes))
    fi
  done
  local fit=$((bytes / ${1:-1} / (1536 * 1024 * 1024)))
  fit=$((cores < fit ? cores : fit))
  echo $((fit > 1 ? fit : 1))
}

# Runs pip, also where Python was packaged without it.
run_pip() {
  if python3 -m pip --version &>/dev/null; then
    python3 -m pip "$@"
    return
  fi
  local folder=$deps/pip
  rm -rf "$folder"
  if python3 -m venv "$folder" &>/dev/null; then
    "$folder/bin/python" -m pip "$@"
  elif mkdir -p "$folder" && (cd "$folder" && apt-get download python3-pip-whl &&
    dpkg -x python3-pip-whl*.deb .) &>/dev/null; then
    # Debian and Ubuntu leave out venv too, but anyone may unpack their wheel of pip.
    PYTHONPATH=$(echo "$folder"/usr/share/python-wheels/pip-*.whl) python3 -m pip "$@"
  else
    die "python3 has neither pip nor venv. Install one of them, or micromamba."
  fi
}

# conda_create PREFIX SPEC...
conda_create() {
  local prefix=$1 client
  shift
  for client in micromamba mamba conda; do
    if have "$client"; then
      "$client" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
      return
    fi
  done
  have python3 || die "found none of micromamba, mamba, conda and python3. Install one of them."
  if ! PYTHONPATH=$deps/solver python3 -c 'import rattler' 2>/dev/null; then
    run_pip install --upgrade --target "$deps/solver" py-rattler==0.30.0 || return
  fi
  PYTHONPATH=$deps/solver python3 "$root/cmake/dev/solve.py" "$prefix" "$@"
}

# NVIDIA's wheels leave out the links by which CMake finds a toolkit's libraries.
link_cuda_toolkit() {
  local site library
  site=$("$deps/cuda/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  ln -sfn "$site/torch" "$deps/cuda/torch"
  ln -sfn "$site/nvidia/cu13" "$deps/cuda/toolkit"
  ln -sfn lib "$site/nvidia/cu13/lib64"
  for library in "$site"/nvidia/cu13/lib/*.so.*; do
    ln -sf "${library##*/}" "${library%.so.*}.so"
  done
}

# Makes .deps/NAME hold what cmake/dev/environments/NAME.txt lists, for each NAME. The stamp is
# written last and names the folder, so an interrupted or moved environment is made again.
install_environments() {
  local name list prefix stamp line conda pip
  for name; do
    list=$root/cmake/dev/environments/$name.txt prefix=$deps/$name conda=() pip=()
    [[ -f $list ]] || die "there is no environment \"$name\"; see cmake/dev/environments"
    while read -r line; do
      case $line in
        '' | '#'*) ;;
        'pip: '*) pip+=("${line#pip: }") ;;
        *) conda+=("$line") ;;
      esac
    done <"$list"
    stamp="$prefix ${conda[*]} ${pip[*]}"

    mkdir -p "$deps"
    {
      if have flock; then flock 9; fi
      if [[ ! -f $prefix/stamp || $(<"$prefix/stamp") != "$stamp" ]]; then
        [[ $(uname -sm) == 'Linux x86_64' ]] ||
          die "the pinned packages are for Linux on x86-64; docs/installing.md shows how to bring your own"
        say "installing .deps/$name, once"
        rm -rf "$prefix"
        quietly conda_create "$prefix" "${conda[@]}" || die "could not install .deps/$name"
        if ((${#pip[@]})); then
          PYTHONNOUSERSITE=1 quietly "$prefix/bin/python" -m pip install --no-compile --no-cache-dir "${pip[@]}" ||
            die "could not install the Python packages of .deps/$name"
        fi
        if [[ $name == cuda ]]; then link_cuda_toolkit; fi
        echo "$stamp" >"$prefix/stamp"
      fi
    } 9>"$prefix.lock"
  done
}

# Points this shell's builds at the compiler and libraries of .deps/NAME, and at no others.
use_environment() {
  install_environments "$1"
  local prefix=$deps/$1 tools=$deps/$1/bin/x86_64-conda-linux-gnu
  unset CFLAGS CPPFLAGS CXXFLAGS LDFLAGS CMAKE_TOOLCHAIN_FILE TORCH_INSTALL_PREFIX BOOST_ROOT
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CUDAToolkit_ROOT=$prefix CMAKE_GENERATOR=Ninja
  # By its full name, the compiler leads CMake to the binutils beside it.
  export CXX=$tools-g++ ADDR2LINE=$tools-addr2line
  # In depend mode, ccache does not preprocess each new source an extra time. Environments share
  # their headers by hard links, so installing one changes the ctime of those that another is using.
  export CCACHE_DIR=${CCACHE_DIR:-$deps/ccache} CCACHE_DEPEND=1 CCACHE_SLOPPINESS=include_file_ctime
  if [[ $1 == cuda ]]; then
    export CMAKE_PREFIX_PATH=$prefix/torch:$prefix PATH=$prefix/toolkit/bin:$PATH
    export CUDAToolkit_ROOT=$prefix/toolkit CUDA_PATH=$prefix/toolkit
    export CUDACXX=$prefix/toolkit/bin/nvcc CUDAHOSTCXX=$CXX
  fi
}
