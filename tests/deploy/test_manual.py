"""The reference, the manual page, completion and the guides agree with the program."""

import contextlib
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from support.cluster import Process, run
from support.machines import Lan

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@pytest.fixture(scope="module")
def flags(plimsoll):
    """Each command's flags, by the argument parser's own help."""
    listing = run(plimsoll, "--help").stdout.partition("Subcommands:")[2]
    return {
        command: set(re.findall(r"^  (--[a-z-]+)", run(plimsoll, command, "--help").stdout, re.M))
        for command in re.findall(r"^  ([a-z]+) ", listing, re.M)
    }


def written(plimsoll, form, folder):
    path = folder / form
    path.write_text(run(plimsoll, "reference", form).stdout)
    return path


def test_version_names_the_build(plimsoll):
    release, gpus = run(plimsoll, "--version").stdout.splitlines()
    assert re.fullmatch(r"plimsoll [\d.]+(\+[0-9a-f]{10,})?", release)
    if (plimsoll.parent / "libplimsoll_cuda.so").exists():
        assert re.fullmatch(r"CUDA 1[23][\d.]+, NCCL 2\.\d+\.\d+, for sm_\d+(, sm_\d+)*", gpus)
    else:
        assert gpus.startswith("CPU only")


def test_reference_is_current(plimsoll):
    current = run(plimsoll, "reference", "markdown").stdout
    assert (ROOT / "docs/reference.md").read_text() == current, "run ./dev reference"


def test_manual_page_shows_every_flag(plimsoll, flags, tmp_path):
    if not shutil.which("man"):
        pytest.skip("man is not on PATH")
    page = run("man", "--warnings", "-l", written(plimsoll, "man", tmp_path), env={"LC_ALL": "C"})
    assert page.stderr == ""
    assert set(re.findall(r"--[a-z-]+", page.stdout)) >= set().union(*flags.values())


def test_bash_completes(plimsoll, flags, tmp_path):
    script = written(plimsoll, "bash", tmp_path)

    def complete(*words):
        line = f"""compopt() {{ echo FILES; }}; . {script}
            COMP_WORDS=(plimsoll {shlex.join(words)}); COMP_CWORD={len(words)}
            _plimsoll plimsoll "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo ${{COMPREPLY[@]}}"""
        return set(run("bash", "-c", line).stdout.split())

    assert complete("") == {*flags, "--help", "--version"}
    for command, expected in flags.items():
        assert complete(command, "--") == expected | {"--help"}
    assert complete("serve", "a/b.gguf", "--wai") == {"--wait-for"}
    assert complete("serve", "--context", "") == {"auto"}
    assert complete("serve", "") == complete("serve", "/srv/") == {"FILES"}
    assert complete("worker", "--config", "/etc/") == {"FILES"}


def test_guides_use_only_flags_that_exist(flags):
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S):
            for command, rest in re.findall(
                r"plimsoll (\w+)([^|#;\n]*)", block.replace("\\\n", "")
            ):
                used = set(re.findall(r" (--[a-z-]+)", rest)) - {"--help"}
                assert command not in flags or used <= flags[command], (page.name, command)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        text = re.sub(r"`[^`\n]*`", "", prose(page))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_pages_name_only_sources_that_exist():
    """A page may leave out the start of a path, as a table of one folder's files does."""
    folders = [path.parent for path in ROOT.glob("*/CMakeLists.txt")] + [ROOT / "docs"]
    sources = [str(path) for folder in folders for path in folder.rglob("*")]
    missing = [
        (page.name, name)
        for page in PAGES
        for name in re.findall(r"`([\w/-]+\.(?:cc|h|cu|cuh|proto|md))`", prose(page))
        if not any(source.endswith("/" + name) for source in sources) and not (ROOT / name).exists()
    ]
    assert missing == []


def test_two_machines_at_home(plimsoll, smollm, tmp_path):
    """Runs each block of the guide that names its machine, as it is written."""
    blocks = re.findall(r"```sh\n# On the (\w+)(.*?)```", (ROOT / "docs/home.md").read_text(), re.S)
    env = {"PLIMSOLL_API_KEY": "", "PLIMSOLL_JOIN_TOKEN": "", "no_proxy": "*"}
    hub = {"tower": {"HF_HUB_CACHE": str(smollm.parents[2]), "HF_HUB_OFFLINE": "1"}, "laptop": {}}
    outputs = []
    with Lan(plimsoll, tmp_path) as lan, contextlib.ExitStack() as running:
        machines = {"tower": lan.add("tower", "192.168.1.20")}
        machines["laptop"] = lan.add("laptop", "192.168.1.21")
        daemons = {}
        for name, block in blocks:
            home = tmp_path / name
            if not home.exists():
                home.mkdir()
                for secret in tmp_path.glob("tower/*-*"):
                    shutil.copy(secret, home)
            command = [*machines[name].prefix(), "env", "-C", home, "bash", "-ec", "#" + block]
            own = env | hub[name] | {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
            if role := re.search(r"^plimsoll (serve|worker)", block, re.M):
                daemons[role[1]] = running.enter_context(Process(*command, env=own))
                if role[1] == "worker":
                    daemons["serve"].await_log("serving with a context")
            else:
                result = run(*command, env=own, stdin="What is the capital of France?\n")
                assert result.returncode == 0, result.stderr
                outputs.append(result.stdout)
    *_, status, chat, curl = outputs
    assert "tower" in status and "laptop" in status
    assert "Paris" in chat and "Paris" in json.loads(curl)["choices"][0]["message"]["content"]


def test_compose_services_form_a_cluster(plimsoll, smollm, tmp_path):
    """Compose itself fills in the file. The containers are stood in for by namespaces."""
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH")
    filled = run("docker-compose", "-f", ROOT / "deploy/container/compose.yaml", "config")
    assert filled.returncode == 0, filled.stderr
    env = {"HF_HUB_CACHE": str(smollm.parents[2]), "HF_HUB_OFFLINE": "1", "no_proxy": "*"}
    env["XDG_CACHE_HOME"] = "/var/cache/plimsoll"
    with Lan(plimsoll, tmp_path) as lan, contextlib.ExitStack() as running:
        checks, processes = [], {}
        for index, (name, service) in enumerate(yaml.safe_load(filled.stdout)["services"].items()):
            prefix = lan.add(name, f"172.18.0.{index + 2}").prefix()
            command = [*prefix, "plimsoll", *service["command"]]
            processes[name] = running.enter_context(Process(*command, env=env))
            checks.append([*prefix, *service["healthcheck"]["test"][1:]])
        processes["coordinator"].await_log("serving with a context")
        assert [run(*check, env=env).returncode for check in checks] == [0, 0]
