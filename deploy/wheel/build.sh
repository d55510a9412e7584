# Part of ./dev: builds what a wheel holds into build-wheel/files, for wheel_backend.py to pack.

# Sets `toolkits` to an installed CUDA 12, if there is one, and a CUDA 13. They need not suit this
# host's cards.
choose_wheel_toolkits() {
  local folder version cards=() driver= found=([13]=wheels)
  while read -r folder; do
    version=$(toolkit_version "$folder")
    [[ ${found[${version%.*}]:-wheels} != wheels || -n $(objection_to "$folder") ]] ||
      found[${version%.*}]=$folder
  done < <(installed_toolkits)
  [[ -n ${found[12]:-} ]] || echo "No CUDA 12 toolkit was found, so this wheel will need driver 580" \
    "and a card from sm_75. './dev wheel FOLDER...' names toolkits." >&2
  toolkits=("${found[@]}")
}

# Builds a module with `toolkit`, and adds its line of --version to `modules`. CMake has one
# toolkit for a tree, so each gets its own.
add_module() {
  local version libraries
  [[ $toolkit != wheels ]] || fetch_compiler
  fetch_libraries
  version=$(toolkit_version "$toolkit")
  local build=$root/build-wheel-cuda${version%.*}
  local module=$files/plimsoll/bin/libplimsoll_cuda.so.${version%.*}
  [[ ! -e $module ]] || die "Two of the toolkits are CUDA ${version%.*}; name one of each at most."
  rm -f "$build/CMakeCache.txt"
  configure_toolkit "$@" -DPLIMSOLL_CUDA=ON
  ninja -C "$build" -j "$(nproc)" plimsoll_cuda
  strip -o "$module" "$build/libplimsoll_cuda.so"
  modules+=${modules:+;}$(setting PLIMSOLL_GPU_SUPPORT)
}

# The notices of the system's libraries that auditwheel will copy into the wheel.
add_licences() {
  local package files=$build/files
  ldd "$files/plimsoll/bin/plimsoll" | sed -n 's/.* => \(.*\) (0x.*/\1/p' | xargs realpath |
    sed -E 's|^(/usr)?/|*/|' | xargs dpkg-query --search | grep -v '^diversion' | cut -d: -f1 |
    sort -u | while read -r package; do
    cp "/usr/share/doc/$package/copyright" "$files/plimsoll/licenses/$package"
  done
}

# wheel_files CMAKE_ARGUMENTS...: with a module for each of `toolkits`.
wheel_files() {
  local files=$build/files modules=
  install_packages "${build_packages[@]}"
  install_xgrammar
  set -- -DPLIMSOLL_TESTS=OFF "$@"
  rm -rf "$files"
  "$root/deploy/wheel/write_client" "$files"
  mkdir "$files/plimsoll/bin"
  for toolkit in "${toolkits[@]}"; do add_module "$@"; done
  configure --no-warn-unused-cli "$@" -DPLIMSOLL_CUDA=OFF -DPLIMSOLL_WHEEL_MODULES="$modules"
  ninja -C "$build" -j "$(nproc)" plimsoll
  strip -o "$files/plimsoll/bin/plimsoll" "$build/plimsoll"
  cp -r "$(setting xgrammar_DIR)/../../../share/licenses" "$files/plimsoll/"
}

# A wheel for any host.
wheel() {
  local toolkits=()
  # A newer system's libraries need a newer C library. Its Gloo also links UCX, which crashes when
  # a copy of it meets the host's own.
  [[ $(codename) == bookworm ]] || die "The wheel is built on Debian 12. With Docker, on any host:" \
    "  docker build -f deploy/container/Dockerfile --target wheel --output build-wheel ." \
    "To install on this host alone: pip install -v '.[cuda13]', or [cuda12] with a CUDA 12 toolkit."
  build=$root/build-wheel
  rm -f "$build/CMakeCache.txt" "$build"/*.whl
  while [[ $# -gt 0 && $1 != -* ]]; do
    [[ $(toolkit_version "$1") == 1[23].* ]] || die "$1 has no bin/nvcc of CUDA 12 or 13."
    toolkits+=("$(realpath -s "$1")")
    shift
  done
  ((${#toolkits[@]})) || cuda_is_off "$@" || choose_wheel_toolkits
  cmake_args=(-DPLIMSOLL_CUDA_ARCHITECTURES=release "${cmake_args[@]}")
  wheel_files ${CI:+-DPLIMSOLL_WERROR=ON} "$@"
  install_pins requires
  add_licences
  cd "$root"
  PATH=$cache/pip/requires/bin:$PATH python -B deploy/wheel/wheel_backend.py "$build"
  local module
  for module in "$build"/files/plimsoll/bin/libplimsoll_cuda.so.*; do
    [[ ! -e $module ]] || echo "It can be installed with the extra [cuda${module##*.}]." >&2
  done
}

# What `pip install` builds: for this host's cards, or for most cards if it has none.
wheel_files_for_pip() {
  local toolkits=() under_pip=1
  build=$root/build-wheel
  rm -f "$build/CMakeCache.txt"
  if ! cuda_is_off; then
    choose_cuda -DPLIMSOLL_CUDA=ON
    toolkits=("$toolkit")
  fi
  # At once, so that a user who must install them is asked only once.
  install_packages "${build_packages[@]}" python3-venv
  wheel_files
}
