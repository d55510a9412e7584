"""The build backend behind `pip install`: ./dev compiles, Hatchling packs, and auditwheel copies
the system's libraries in. `./dev wheel` runs this file for the last two steps."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from auditwheel.wheeltools import InWheel
from hatchling import build as hatchling

ROOT = Path(__file__).resolve().parents[2]
# Where the extras put cuBLAS and NCCL, from site-packages/plimsoll/bin.
NVIDIA_FOLDERS = [f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cu13", "cublas", "nccl")]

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


def pack(folder: str, platform: str) -> str:
    """Makes a wheel of build-wheel/files in `folder`, and returns its name."""
    for module in ROOT.glob("build-wheel/files/plimsoll/bin/*.so.*"):
        subprocess.check_call(["patchelf", "--set-rpath", ":".join(NVIDIA_FOLDERS), module])
    with tempfile.TemporaryDirectory() as scratch:
        bare = Path(scratch, hatchling.build_wheel(scratch))
        repair = [sys.executable, "-m", "auditwheel", "repair", "--plat", platform]
        repair += ["--exclude", "libcublas*", "--exclude", "libnccl*"]
        subprocess.check_call([*repair, "--wheel-dir", f"{scratch}/repaired", bare])
        [wheel] = Path(scratch, "repaired").iterdir()
        with InWheel(wheel, Path(folder, wheel.name).absolute()) as unpacked:
            hide_verbs(unpacked / "plimsoll.libs", Path(scratch, "names"))
        return wheel.name


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None
) -> str:
    # pip's PYTHONPATH would hide the packages of the environments that ./dev makes.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if status := subprocess.call([ROOT / "dev", "wheel-files"], env=env):
        sys.exit(status)  # It has said why, which a traceback would bury.
    return pack(wheel_directory, "auto")


if __name__ == "__main__":
    print(Path(sys.argv[1], pack(sys.argv[1], sys.argv[2])))
