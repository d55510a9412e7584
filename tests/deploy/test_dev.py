"""What ./dev decides on hosts of several kinds, with stand-ins for the programs that it runs."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

NVCC = """case $1 in
  --version) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
  --list-gpu-code) printf 'sm_%s\\n' {codes} ;;
esac"""
# Remembers its options as CMake does, and complains if the toolkit has no NCCL and none is named.
CMAKE = """echo "cmake toolkit=$CUDAToolkit_ROOT nccl=$NCCL_ROOT $*" >>$LOG
build=$4
mkdir -p $build
printf '%s\\n' "$@" | sed -n 's/^-D\\([^=]*\\)=/\\1:STRING=/p' >>$build/CMakeCache.txt
if [[ -n $CUDAToolkit_ROOT && -z $NCCL_ROOT && ! -e $CUDAToolkit_ROOT/nccl ]]; then
  echo "Set NCCL_ROOT to a folder" >&2 && exit 1
fi
touch $build/build.ninja"""
NINJA = """printf '#!/bin/sh\\necho "devices=$PLIMSOLL_DEVICES"' >$2/plimsoll
chmod +x $2/plimsoll"""
PYTHON = """folder=${@: -1}
cu13=$folder/lib/python3.99/site-packages/nvidia/cu13
mkdir -p $folder/bin $cu13/{bin,lib}
cp $DEV_SYSTEM_ROOT/wheel-nvcc $cu13/bin/nvcc
printf '#!/bin/sh\\necho "pip $*" >>$LOG' >$folder/bin/pip
chmod +x $folder/bin/pip"""


class Host:
    """A Debian 12 with a checkout, no packages, no card and no toolkit."""

    def __init__(self, folder):
        self.system, self.checkout = folder / "system", folder / "checkout"
        for name in ["dev", "pyproject.toml", "cmake/choose_cuda.sh", "deploy/wheel/build.sh"]:
            (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.checkout / name)
        recipe = shutil.copytree(ROOT / "cmake/xgrammar", self.checkout / "cmake/xgrammar")
        pin = re.search(r"xgrammar==(\S+)", (recipe / "requirements.txt").read_text())
        self.xgrammar = self.write(
            f".cache/plimsoll/xgrammar-{pin[1]}/recipe",
            "".join(path.read_text() for path in sorted(recipe.iterdir())),
        )
        self.write("etc/os-release", "VERSION_CODENAME=bookworm\n")
        self.program("wheel-nvcc", NVCC.format(version="13.0", codes="75 86 120"))
        self.program("usr/bin/python3", PYTHON)
        for name, script in {
            "apt-get": 'echo "apt-get $*" >>$LOG',
            "cmake": CMAKE,
            "dpkg-query": "exit 1",
            "ninja": NINJA,
            "nvcc": "exit 1",
            "nvidia-smi": "exit 9",
            "sudo": 'exec "$@"',
        }.items():
            self.program(f"bin/{name}", script)

    def write(self, name, text):
        path = self.system / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def program(self, name, script):
        self.write(name, f"#!/bin/bash\n{script}\n").chmod(0o755)

    def add_cards(self, driver, *cards):
        script = f"[[ $1 == *driver* ]] && echo {driver}.95.05 || printf '%s\\n' {' '.join(cards)}"
        self.program("bin/nvidia-smi", script)

    def add_toolkit(self, version, codes, nccl=True):
        folder = f"usr/local/cuda-{version}"
        self.program(f"{folder}/bin/nvcc", NVCC.format(version=version, codes=codes))
        if nccl:
            self.write(f"{folder}/nccl", "")
        return self.system / folder

    def dev(self, *arguments):
        """Returns the result. `log` then has the commands that would have changed something."""
        log = self.write("log", "")
        env = {"PATH": f"{self.system}/bin:/usr/bin:/bin", "HOME": self.system, "LOG": log}
        env["DEV_SYSTEM_ROOT"] = self.system
        command = [self.checkout / "dev", *arguments]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        self.log = log.read_text()
        return result

    def builds(self, *arguments):
        result = self.dev(*arguments)
        assert result.returncode == 0, result.stderr
        return self.log

    def refuses(self, *arguments):
        result = self.dev(*arguments)
        assert (result.returncode, self.log) == (1, "")
        return result.stderr


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_without_a_card_nothing_is_fetched_and_a_later_toolkit_is_noticed(host):
    log = host.builds("run")
    assert "cmake toolkit= " in log and "pip" not in log
    assert "cmake toolkit" not in host.builds("run")
    toolkit = host.add_toolkit("12.9", "61 86")
    assert f"toolkit={toolkit} " in host.builds("run")


def test_xgrammar_is_fetched_by_its_hash_and_built_once(host):
    host.xgrammar.write_text("an older recipe")
    host.program("bin/tar", "true")
    log = host.builds("run")
    assert "pip download" in log and "--require-hashes" in log
    assert log.index("-DXGRAMMAR_SOURCE=") < log.index("-DPLIMSOLL_TESTS=")
    assert "-DXGRAMMAR_SOURCE=" not in host.builds("build-tests")


def test_a_new_driver_alone_gets_everything_from_wheels_once(host):
    host.add_cards(580, "8.6", "8.6", "3.5")
    log = host.builds("run")
    for part in [
        "nvidia-cuda-nvcc==",
        "nvidia-cublas==",
        "nvidia-nccl-cu13==",
        "/nvidia/cu13 nccl=/",
    ]:
        assert part in log
    again = host.builds("run")
    assert "pip" not in again and "cmake toolkit" not in again


@pytest.mark.parametrize(
    ("driver", "card", "parts"),
    [
        (550, "8.6", ["Driver 550", "cuda-nvcc-12-9"]),
        (580, "6.1", ["sm_61", "cuda-nvcc-12-9"]),
        (520, "8.6", ["525 or newer"]),
        (580, "5.2", ["sm_60 (Pascal) or newer"]),
    ],
)
def test_a_card_is_never_left_out_unasked(host, driver, card, parts):
    host.add_cards(driver, card)
    host.add_toolkit("13.0", "75 86")
    message = host.refuses("run")
    assert all(part in message for part in [*parts, "-DPLIMSOLL_CUDA=OFF"])
    host.builds("build", "-DPLIMSOLL_CUDA=off")
    assert host.dev("run").stdout == "devices=cpu\n"


def test_a_card_whose_driver_does_not_answer_stops_the_build(host):
    host.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
    host.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030000\n")
    assert "nvidia-smi does not show it" in host.refuses("run")


@pytest.mark.parametrize(
    ("driver", "card", "chosen"),
    [(580, "8.6", "13.0"), (550, "8.6", "12.4"), (580, "6.1", "12.4"), (580, "12.0", "13.0")],
)
def test_the_toolkit_suits_the_driver_and_the_card(host, driver, card, chosen):
    host.add_cards(driver, card)
    host.add_toolkit("11.8", "61 86")
    host.add_toolkit("12.4", "61 86")
    host.add_toolkit("13.0", "75 86 120")
    log = host.builds("run")
    assert f"cuda-{chosen} nccl= " in log and "pip" not in log


def test_a_toolkit_without_nccl_gets_the_one_for_its_cuda(host):
    host.add_cards(550, "8.6")
    host.add_toolkit("12.4", "61 86", nccl=False)
    log = host.builds("run")
    assert "nvidia-nccl-cu12==" in log and "cuda-12.4 nccl=/" in log and "nvcc==" not in log


def test_a_named_toolkit_stays_chosen(host):
    named = host.add_toolkit("12.4", "61 86")
    host.builds("build", f"-DCUDAToolkit_ROOT={named}")
    host.add_cards(580, "8.6")
    host.add_toolkit("13.0", "75 86")
    assert f"toolkit={named} " in host.builds("run")


def test_the_distribution_is_checked_before_anything_changes(host):
    for release in ["ID=ubuntu\nUBUNTU_CODENAME=jammy", "ID=fedora"]:
        host.write("etc/os-release", release)
        assert "Install the wheel instead" in host.refuses("run")
    host.write("etc/os-release", "ID=linuxmint\nVERSION_CODENAME=xia\nUBUNTU_CODENAME=noble")
    assert "apt-get install" in host.builds("run")
