# Part of ./dev: finds a CUDA toolkit that suits the host's driver and cards, and fetches from
# NVIDIA's wheels what is missing. Its choices reach CMake as environment variables, so that the
# options which a user gave, now or in an earlier run, come first.

# setting NAME ARGUMENTS...: a CMake variable's value, in the arguments or else in the build's cache.
setting() {
  local name=$1 argument value=
  [[ ! -f $build/CMakeCache.txt ]] || value=$(sed -n "s/^$name:[A-Z]*=//p" "$build/CMakeCache.txt")
  for argument in "${cmake_args[@]}" "${@:2}"; do
    [[ ! $argument =~ ^(-D)?$name(:[A-Z]+)?=(.*) ]] || value=${BASH_REMATCH[3]}
  done
  echo "$value"
}

cuda_is_off() { setting PLIMSOLL_CUDA "$@" | grep -Eiqx 'OFF|NO|N|FALSE|0'; }
cuda_is_on() { setting PLIMSOLL_CUDA "$@" | grep -Eiqx 'ON|YES|Y|TRUE|1'; }

ask_driver() {
  local answer
  answer=$(timeout 30 nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null) || return 0
  grep -oE '^[0-9]+\.[0-9]+' <<<"$answer" | sort -u || true
}

# Sets `cards` (such as 61 and 86) and `driver` (such as 550). Both are empty if no driver answers.
examine_host() {
  mapfile -t cards < <(ask_driver compute_cap | tr -d .)
  driver=$(ask_driver driver_version | cut -d. -f1)
}

has_card() {
  local device
  [[ -z $driver ]] || return 0
  for device in "$system"/sys/bus/pci/devices/*; do
    [[ -r $device/vendor && $(<"$device/vendor") == 0x10de && $(<"$device/class") == 0x03* ]] &&
      return 0
  done
  return 1
}

# Such as 12.9, or nothing if the folder holds no toolkit.
toolkit_version() {
  { "$1/bin/nvcc" --version 2>/dev/null || true; } | sed -n 's/.*release \([0-9]*\.[0-9]*\).*/\1/p'
}

# The folders of the installed toolkits: PATH's, the default one, and then the newest first.
installed_toolkits() {
  local nvcc folder real
  local -A seen=()
  nvcc=$(command -v nvcc) || true
  [[ ! -L $nvcc ]] || nvcc=$(realpath "$nvcc")
  {
    [[ -z $nvcc ]] || dirname "$(dirname "$nvcc")"
    printf '%s\n' "$system"/{usr/local,opt}/cuda
    printf '%s\n' "$system"/usr/local/cuda-* | sort -rV
  } | while read -r folder; do
    [[ -n $(toolkit_version "$folder") ]] || continue
    real=$(realpath "$folder")
    [[ -n ${seen[$real]:-} ]] || echo "$folder"
    seen[$real]=1
  done
}

# Whether a toolkit's headers compile here. Before g++ is installed, that cannot be told.
works_with_host_compiler() {
  local scratch status=0
  command -v g++ >/dev/null || return 0
  scratch=$(mktemp -d)
  "$1/bin/nvcc" ${CUDAHOSTCXX:+-ccbin "$CUDAHOSTCXX"} -x cu -std=c++20 -ptx -o "$scratch/empty.ptx" \
    /dev/null >/dev/null 2>&1 || status=$?
  rm -r "$scratch"
  return "$status"
}

# Prints why a toolkit cannot build for this host, or nothing if it can.
objection_to() {
  local version codes card
  version=$(toolkit_version "$1")
  if [[ $version != 1[23].* ]]; then
    echo "Plimsoll needs CUDA 12 or 13"
  elif [[ $version == 13.* ]] && ((${driver:-580} < 580)); then
    echo "it needs driver 580, and this is $driver"
  elif ! works_with_host_compiler "$1"; then
    echo "it does not work with this system's g++ and C library"
  else
    codes=$("$1/bin/nvcc" --list-gpu-code)
    for card in "${cards[@]}"; do
      ((card < 60)) || grep -qx "sm_$card" <<<"$codes" || {
        echo "it cannot compile for sm_$card"
        break
      }
    done
  fi
}

refuse_cpu_build() {
  die "$@" "Or build for CPUs only: ./dev build -DPLIMSOLL_CUDA=OFF, or under pip CMAKE_ARGS=-DPLIMSOLL_CUDA=OFF."
}

# NVIDIA's wheels have no compiler for CUDA 12.
ask_for_cuda12() {
  local cure="Add NVIDIA's CUDA repository (https://developer.nvidia.com/cuda-12-9-1-download-archive, \"deb (network)\"), then:
  sudo apt-get install cuda-nvcc-12-9 cuda-cudart-dev-12-9"
  [[ $(codename) != trixie ]] || cure="Enable Debian's non-free component, then:
  sudo apt-get install --no-install-recommends nvidia-cuda-toolkit"
  refuse_cpu_build "$1, so the build needs a CUDA 12 compiler, which pip cannot fetch." "$cure" \
    "Then run this again; it fetches cuBLAS and NCCL itself." \
    "Or install the wheel with its extra [cuda12], which needs no compiler: see docs/install.md."
}

# Sets `toolkit` to an installed one that suits this host, or else to "wheels". Stops if neither
# would do.
choose_toolkit() {
  local folder objection card oldest=
  for card in "${cards[@]}"; do
    ((card < 60 || card >= ${oldest:-1000})) || oldest=$card
  done
  ((${driver:-525} >= 525)) ||
    refuse_cpu_build "The NVIDIA driver is version $driver, and Plimsoll needs 525 or newer. Install a newer one."
  [[ -n $oldest ]] || ((${#cards[@]} == 0)) ||
    refuse_cpu_build "This host's card is sm_${cards[0]}, and Plimsoll needs sm_60 (Pascal) or newer."
  while read -r folder; do
    objection=$(objection_to "$folder")
    if [[ -z $objection ]]; then
      toolkit=$folder
      return
    fi
    echo "Not using CUDA $(toolkit_version "$folder") in $folder: $objection." >&2
  done < <(installed_toolkits)
  ((${oldest:-75} >= 75)) || ask_for_cuda12 "CUDA 13 cannot compile for this host's sm_$oldest card"
  ((${driver:-580} >= 580)) || ask_for_cuda12 "Driver $driver runs CUDA 12 at most (580 runs CUDA 13)"
  toolkit=wheels
}

nvidia_folder() { echo "$cache/pip/$1"/lib/python3*/site-packages/nvidia; }

# Sets `toolkit` to a CUDA 13 that is made of NVIDIA's wheels.
fetch_compiler() {
  install_pins cuda13-compiler
  toolkit=$(nvidia_folder cuda13-compiler)/cu13
  # A wheel cannot hold the links that nvcc and CMake look for.
  ln -sfn lib "$toolkit/lib64"
  ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
}

# Sets `libraries` to the variables that lead CMake to the pinned cuBLAS and NCCL for `toolkit`.
fetch_libraries() {
  local version nvidia cublas=cublas
  version=$(toolkit_version "$toolkit")
  install_pins "cuda${version%.*}"
  nvidia=$(nvidia_folder "cuda${version%.*}")
  [[ $version == 12.* ]] || cublas=cu13
  libraries=("CUBLAS_ROOT=$nvidia/$cublas" "NCCL_ROOT=$nvidia/nccl")
}

# choose_cuda CMAKE_ARGUMENTS...: sets `toolkit`, which is empty if the build is to stay as it is or
# have no CUDA, and `choice_basis`, the facts that the choice rests on. Changes nothing, so that a
# host which cannot be served is told before anything is installed.
choose_cuda() {
  local named folder list missing
  check_packages "${build_packages[@]}"
  toolkit= choice_basis=off
  cuda_is_off "$@" && return
  examine_host
  named=$(setting CUDAToolkit_ROOT "$@")
  named=${named:-${CUDAToolkit_ROOT:-}}
  choice_basis=$(
    echo "$driver ${cards[*]} $named $(setting NCCL_ROOT "$@") $(setting CUBLAS_ROOT "$@")"
    has_card && echo card
    cuda_is_on "$@" && echo on
    installed_toolkits | while read -r folder; do echo "$folder $(toolkit_version "$folder")"; done
    for list in cuda12 cuda13 cuda13-compiler; do pins $list; done
  )
  is_configured && return
  if [[ -n $named ]]; then
    [[ -n $(toolkit_version "$named") ]] || die "CUDAToolkit_ROOT is $named, which has no bin/nvcc."
    toolkit=$named
    return
  fi
  choose_toolkit
  if [[ $toolkit == wheels && -z $driver ]] && ! cuda_is_on "$@"; then
    ! has_card || refuse_cpu_build \
      "This host has an NVIDIA card, but nvidia-smi does not show it. Install NVIDIA's driver, or reboot if it was updated." \
      "Or build for it all the same: ./dev build -DPLIMSOLL_CUDA=ON."
    toolkit= # With no card, no compiler is fetched.
  fi
}

# Whether the build was configured on the same facts, and what it was given is still there.
is_configured() {
  local name file
  [[ -f $build/build.ninja && -f $build/CMakeCache.txt && -f $build/cuda-choice ]] || return 1
  [[ $(<"$build/cuda-choice") == "$choice_basis" ]] || return 1
  for name in CUDAToolkit_NVCC_EXECUTABLE CUBLAS_LIBRARY NCCL_LIBRARY; do
    file=$(setting $name)
    [[ $choice_basis == off || $file != /* || -e $file ]] || return 1
  done
}

# Configures with `toolkit` and `libraries`, in place of any that CMake remembers.
configure_toolkit() {
  local variable
  rm -f "$build"/CMakeFiles/*/CMakeCUDACompiler.cmake
  (
    for variable in "${libraries[@]}"; do export "${variable?}"; done
    export CUDAToolkit_ROOT=$toolkit
    configure -U CMAKE_CUDA_COMPILER -U 'CUDA_*' -U 'CUDAToolkit_*_*' -U '_cmake_CUDAToolkit_*' \
      -U CUBLAS_LIBRARY -U CUBLAS_INCLUDE_DIR -U NCCL_LIBRARY -U NCCL_INCLUDE_DIR "$@"
  )
}

# Configures the build as choose_cuda decided, unless there is nothing new to tell CMake.
configure_with_cuda() {
  local output status=0 libraries=()
  if is_configured; then
    (($# + ${#cmake_args[@]} == 0)) || configure "$@"
    return
  fi
  rm -f "$build/cuda-choice"
  if [[ $toolkit == wheels ]]; then
    fetch_compiler
    fetch_libraries
  fi
  if [[ -z $toolkit ]]; then
    configure "$@"
  else
    echo "Building with CUDA $(toolkit_version "$toolkit") in $toolkit" >&2
    output=$(configure_toolkit "$@" 2>&1) || status=$?
    # CMake names these options when the toolkit lacks the library, or has an unsuitable one.
    if [[ $output =~ (CUBLAS|NCCL)_ROOT[[:space:]]+to && ${#libraries[@]} == 0 ]]; then
      fetch_libraries
      configure_toolkit "$@"
    else
      [[ -z $output ]] || echo "$output"
      ((status == 0)) || exit "$status"
    fi
  fi
  echo "$choice_basis" >"$build/cuda-choice"
}
