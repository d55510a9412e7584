"""Packs what ./dev has built: for this host as pip's build backend, and for any host when
`./dev wheel` runs this file."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from auditwheel.wheeltools import InWheel, InWheelCtx, add_platforms
from hatchling import build as hatchling

ROOT = Path(__file__).resolve().parents[2]
# Where the extras put cuBLAS and NCCL, from site-packages/plimsoll/bin.
NVIDIA_FOLDERS = [f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cu13", "cublas", "nccl")]
# ./dev runs a pip of its own. These would hide the packages of its environments, and have it look
# in this folder for xgrammar's build backend. The last has two names, by pip's age.
OUTER_PIPS_PATHS = {"PYTHONPATH", "PEP517_BACKEND_PATH", "_PYPROJECT_HOOKS_BACKEND_PATH"}

build_sdist = hatchling.build_sdist


def version() -> str:
    """As the Debian package's: with the commit's time first, pip takes a later commit for later."""
    release = re.findall(r"project\(Plimsoll VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    if not (ROOT / ".git").exists():
        return str(release[0])
    log = ["log", "-1", "--abbrev=10", "--no-show-signature", "--format=+%cd.g%h"]
    commit = subprocess.check_output(
        ["git", "-C", str(ROOT), *log, "--date=format-local:%Y%m%d%H%M%S"],
        env=os.environ | {"TZ": "UTC"},
        text=True,
    )
    return f"{release[0]}{commit.strip()}"


def hide_verbs(libraries: Path, names_file: Path) -> None:
    """Gives other names to the functions of the libibverbs that Gloo links and never calls.

    NCCL loads the host's own. Under the same names the wheel's would answer the calls of that one's
    providers, so that NCCL found no adapter and took TCP in place of InfiniBand.
    """
    for verbs in libraries.glob("libibverbs*"):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", verbs], text=True)
        names = set(re.findall(r" [^A ] (\w+)", listing))  # An "A" names a version.
        names_file.write_text("".join(f"{name} unused_{name}\n" for name in names))
        for library in libraries.iterdir():
            if library == verbs or verbs.name.encode() in library.read_bytes():
                subprocess.check_call(["patchelf", "--rename-dynamic-symbols", names_file, library])


def pack(folder: str) -> Path:
    """Makes a wheel of build-wheel/files, with no platform in its tag."""
    for module in ROOT.glob("build-wheel/files/plimsoll/bin/*.so.*"):
        rpath = ":".join(NVIDIA_FOLDERS)
        subprocess.check_call(["patchelf", "--force-rpath", "--set-rpath", rpath, module])
    return Path(folder, hatchling.build_wheel(folder))


def pack_for_any_host(folder: Path) -> Path:
    """With the system's libraries inside. auditwheel fails if one needs more than Ubuntu 22.04."""
    with tempfile.TemporaryDirectory() as scratch:
        repair = [sys.executable, "-m", "auditwheel", "repair"]
        repair += ["--plat", f"manylinux_2_35_{platform.machine()}"]
        repair += ["--exclude", "libcublas*", "--exclude", "libnccl*"]
        subprocess.check_call([*repair, "--wheel-dir", f"{scratch}/repaired", pack(scratch)])
        [wheel] = Path(scratch, "repaired").iterdir()
        with InWheel(wheel, folder / wheel.name) as unpacked:
            hide_verbs(unpacked / "plimsoll.libs", Path(scratch, "names"))
        return folder / wheel.name


def pack_for_this_host(folder: Path) -> Path:
    """The system's libraries stay where they are."""
    with tempfile.TemporaryDirectory() as scratch:
        bare = pack(scratch)
        with InWheelCtx(bare, folder / bare.name) as unpacked:
            return Path(add_platforms(unpacked, [f"linux_{platform.machine()}"]))


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None
) -> str:
    env = {name: value for name, value in os.environ.items() if name not in OUTER_PIPS_PATHS}
    if status := subprocess.call([ROOT / "dev", "wheel-files"], env=env):
        sys.exit(status)  # It has said why, which a traceback would bury.
    return pack_for_this_host(Path(wheel_directory).absolute()).name


if __name__ == "__main__":
    print(pack_for_any_host(Path(sys.argv[1]).absolute()))
