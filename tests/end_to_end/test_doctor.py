"""`plimsoll doctor`, and what workers do about faulty cards and links."""

import contextlib
import json
import re
import shutil
import signal

import pytest
from support.cluster import Process, Server, run, split_flags, wait_for
from support.models import Shape, make_model

GREEDY = ["once", "--raw", "--temperature", 0, "--max-tokens", 4, "--context", 64]
MISMATCH = (
    "is an sm_75 card, and this build has code for sm_61, sm_80, sm_90 (CUDA 13.0); "
    "build again with -DPLIMSOLL_CUDA_ARCHITECTURES=75"
)


def examine(*command, env=None):
    result = run(*command, "--json", env=env)
    assert result.stdout, result.stderr
    diagnosis = json.loads(result.stdout)
    assert result.returncode == (0 if diagnosis["healthy"] else 1)
    return diagnosis


def found(diagnosis, check, severity):
    return [
        f"{finding['summary']}; {finding['cure']}"
        for finding in diagnosis["findings"]
        if (finding["check"], finding["severity"]) == (check, f"SEVERITY_{severity}")
    ]


def plan(plimsoll, model, *flags):
    result = run(plimsoll, "plan", model, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def speeds(plan):
    return [plan["predicted"][f"{phase}_tokens_per_second"] for phase in ("decode", "prefill")]


@pytest.fixture(scope="module")
def bf16_model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("bf16"), Shape(layers=2), dtype="bfloat16")


@pytest.fixture
def driver(build_dir):
    """The environment of a host with a stand-in driver and sm_75 cards."""

    def environment(cards=1, cuda=13000, start_result=0):
        return {
            "LD_LIBRARY_PATH": str(build_dir / "tests" / "kernels" / "cuda"),
            "FAKE_DRIVER": f"{start_result} {cards} {cuda} 75",
        }

    return environment


@pytest.fixture
def has_cuda(plimsoll):
    return examine(plimsoll, "doctor", "--devices", "none")["hosts"][0]["build_cuda_major"] > 0


@pytest.fixture
def faulty(simulated):
    """The executable, with the simulated CUDA module."""
    return simulated().plimsoll


@pytest.fixture
def cards(simulated):
    """The environment for `faulty`."""
    return lambda count, fault="none", **options: (
        simulated(f"{count}xt4", faults=[fault], **options).env
    )


def test_host_is_reported_and_saved(plimsoll, tiny_gguf, tmp_path):
    flags = ["--devices", "cpu,cpu", "--memory-limit", "200MiB", "--threads", 1]
    saved = tmp_path / "host.yaml"
    limited = ["sh", "-c", 'ulimit -l 32; exec "$@"', "sh"]
    result = run(*limited, plimsoll, "doctor", *flags, "--save-cluster", saved)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"note +locked memory is limited to 32.*Cure: run ulimit", result.stdout, re.S)
    assert result.stdout.endswith("Healthy: 0 errors, 0 warnings.\n")
    live, offline = (
        plan(plimsoll, tiny_gguf, "--stages", "2", *source)
        for source in (flags, ["--cluster", saved])
    )
    assert offline["devices"] == live["devices"]
    assert speeds(offline) == pytest.approx(speeds(live), rel=1e-2)

    nothing = run(plimsoll, "doctor", "--devices", "none", "--save-cluster", saved)
    assert nothing.returncode == 1 and "was not written" in nothing.stderr
    assert "cpus:" in saved.read_text()
    assert run(plimsoll, "doctor", "--devices", "gpu").returncode == 2
    absent = examine(plimsoll, "doctor", "--devices", "cuda:99")
    assert "there is no cuda:99" in found(absent, "device", "ERROR")[0]


@pytest.mark.parametrize("devices", ["auto", "cuda:0"])
def test_old_driver_or_build_without_cuda_is_named(plimsoll, driver, has_cuda, devices):
    diagnosis = examine(plimsoll, "doctor", "--devices", devices, env=driver(cuda=11040))
    [error] = found(diagnosis, "driver", "ERROR")
    assert ("runs CUDA 11.4 at most" if has_cuda else "this build has no CUDA support") in error


@pytest.mark.parametrize("command", ["run", "plan"])
def test_card_that_cannot_be_used_is_not_swapped_for_the_cpu(
    plimsoll, driver, tiny_gguf, tmp_path, command
):
    without_module = shutil.copy(plimsoll, tmp_path)
    arguments = [command, tiny_gguf, *(GREEDY if command == "run" else [])]
    result = run(without_module, *arguments, env=driver())
    assert (result.returncode, result.stdout) == (1, "")
    assert "this build has no CUDA support" in result.stderr
    assert run(without_module, *arguments, "--devices", "cpu", env=driver()).returncode == 0


def test_driver_that_kills_its_caller_still_gets_a_report(plimsoll, driver):
    env = driver(start_result=-signal.SIGKILL)
    [error] = found(examine(plimsoll, "doctor", env=env), "driver", "ERROR")
    assert "does not answer: a process that asked it was ended by SIGKILL" in error
    assert examine(plimsoll, "doctor", "--devices", "cpu", env=env)["healthy"]


def test_worker_whose_cuda_does_not_start_says_why_and_exits(faulty, cards, driver, tiny_gguf):
    with Server(faulty, tiny_gguf, "--devices", "none") as server:
        for env, cause in [
            (driver(start_result=803), "the NVIDIA driver does not start"),
            (cards(1, "busy"), "cuda:0: CUDA failed while creating a context"),
            (cards(1, "no-code"), MISMATCH),
        ]:
            result = run(faulty, "worker", "--join", server.grpc, env=env)
            assert result.returncode == 1 and cause in result.stderr
        assert "joined" not in server.log


def test_card_without_code_is_named_before_any_work(faulty, cards, bf16_model):
    [error] = found(examine(faulty, "doctor", env=cards(1, "no-code")), "device", "ERROR")
    assert MISMATCH in error
    result = run(faulty, "run", bf16_model, *GREEDY, env=cards(1, "no-code"))
    assert (result.returncode, result.stdout) == (1, "") and MISMATCH in result.stderr


def test_cards_are_opened_timed_and_saved(faulty, cards, tiny_gguf, tmp_path):
    saved = tmp_path / "cards.yaml"
    diagnosis = examine(faulty, "doctor", "--save-cluster", saved, env=cards(3, held_mib=840))
    assert diagnosis["healthy"]
    assert len(found(diagnosis, "device", "OK")) == 3
    assert "cuda:0: other programs hold 840" in found(diagnosis, "memory", "WARNING")[0]
    links = diagnosis["hosts"][0]["links"]
    assert [link["from_end"][-1] + link["to_end"][-1] for link in links] == ["01", "02", "12"]
    rate = re.search(r"link:\n +bandwidth: (\S+) GB/s", saved.read_text())[1]
    slowest = min(link["bytes_per_second"] for link in links)
    assert float(rate) * 1e9 == pytest.approx(slowest, rel=1e-3)
    devices = plan(faulty, tiny_gguf, "--cluster", saved, "--stages", "3")["devices"]
    assert [device["free_bytes"] >> 20 for device in devices] == [15360 - 430 - 840] * 3


@pytest.mark.parametrize("fault", ["hang", "damage"])
def test_doctor_retries_without_peer_to_peer(faulty, cards, fault):
    diagnosis = examine(faulty, "doctor", env=cards(2, fault))
    assert "ACS or an IOMMU" in found(diagnosis, "peer-to-peer", "WARNING")[0]
    assert diagnosis["healthy"] and diagnosis["hosts"][0]["links"][0]["bytes_per_second"] > 0


@pytest.mark.parametrize(
    ("fault", "stages", "symptom"),
    [("hang", "2", "hung for 15s"), ("damage", "2", "damaged"), ("damage", "1,1", "damaged")],
)
def test_run_goes_on_without_peer_to_peer(faulty, cards, bf16_model, fault, stages, symptom):
    command = [faulty, "run", bf16_model, *GREEDY]
    result = run(*command, "--stages", stages, env=cards(2, fault))
    assert result.returncode == 0, result.stderr
    assert symptom in result.stderr and "ACS or an IOMMU" in result.stderr
    assert result.stderr.count("restarting this host's workers with NCCL_P2P_DISABLE=1") == 1
    assert result.stdout == run(*command, "--devices", "cpu").stdout != ""


def test_two_daemons_of_one_host_both_give_up_peer_to_peer(faulty, cards, bf16_model):
    flags = ["--devices", "cuda:0", "--wait-for", 2, "--stages", 2, "--context", 64]
    env = cards(2, "damage")
    with (
        Server(faulty, bf16_model, *flags, env=env) as server,
        Process(faulty, "worker", "--join", server.grpc, "--devices", "cuda:1", env=env),
    ):
        diagnosis = examine(faulty, "doctor", "--coordinator", server.await_ready().grpc)
    assert len(found(diagnosis, "peer-to-peer", "WARNING")) == 2
    [link] = [link for host in diagnosis["hosts"] for link in host["links"]]
    assert link["from_end"] == "cuda:0" and link["bytes_per_second"] > 0


def test_link_that_stays_damaged_is_never_used(faulty, cards, bf16_model):
    env = cards(2, "broken")
    diagnosis = examine(faulty, "doctor", env=env)
    assert "arrived damaged" in found(diagnosis, "link", "ERROR")[0]
    assert not found(diagnosis, "peer-to-peer", "WARNING")
    result = run(faulty, "run", bf16_model, *GREEDY, "--stages", 2, env=env)
    assert (result.returncode, result.stdout) == (1, "")
    assert "arrived damaged" in result.stderr.splitlines()[-1]


def test_refused_and_frozen_hosts_are_reported(plimsoll, tiny_gguf, tmp_path):
    build = examine(plimsoll, "doctor", "--devices", "none")["hosts"][0]["build"]
    other_build = "9" + build[1:] if build[0] != "9" else "8" + build[1:]
    other = shutil.copy(plimsoll, tmp_path / "other")
    other.write_bytes(plimsoll.read_bytes().replace(build.encode(), other_build.encode()))
    with Server(plimsoll, tiny_gguf, *split_flags("1")) as server:
        doctor = ["doctor", "--coordinator", server.await_ready().grpc]
        join = ["worker", "--join", server.grpc, "--devices", "cpu"]
        assert run(plimsoll, *doctor, env={"PLIMSOLL_API_KEY": "test-token"}).returncode == 2
        assert other_build in found(examine(other, *doctor), "version", "WARNING")[0]

        with Process(other, *join) as worker:
            worker.await_log("keeps trying: the worker is build")
            server.await_log("(?s)(the worker is build.*){2}")
            assert worker.popen.poll() is None and worker.log.count("keeps trying") == 1
        assert run(plimsoll, *join, env={"PLIMSOLL_JOIN_TOKEN": "test-key"}).returncode == 2
        diagnosis = examine(plimsoll, *doctor)
        assert "a worker at 127.0.0.1 was refused" in found(diagnosis, "admission", "WARNING")[0]
        assert f"the worker is build {other_build}" in found(diagnosis, "admission", "ERROR")[0]

        with Process(plimsoll, *join) as worker:
            worker.await_log("joined the coordinator")
            wait_for(lambda: len(examine(plimsoll, *doctor)["links"]) == 2)
            assert examine(plimsoll, *doctor)["healthy"]
            worker.signal_group(signal.SIGSTOP)
            assert "does not answer" in found(examine(plimsoll, *doctor), "daemon", "ERROR")[0]
    assert "no coordinator answers" in found(examine(plimsoll, *doctor), "daemon", "ERROR")[0]


def test_links_between_hosts_are_timed_planned_with_and_saved(plimsoll, tiny_gguf, hosts, tmp_path):
    def named(index):
        rename = f'hostname host{index}; exec "$@"'
        return [*hosts[index], "unshare", "--uts", "sh", "-c", rename, "sh"]

    address, saved = "10.77.0.1:7470", tmp_path / "cluster.yaml"
    client = [*hosts[3], plimsoll]
    flags = ["--devices", "cpu", "--threads", 1, "--memory-limit", "200MiB"]
    with contextlib.ExitStack() as stack:
        serve = [*flags, "--wait-for", 3, "--listen", "0.0.0.0"]
        server = stack.enter_context(Server(plimsoll, tiny_gguf, *serve, prefix=named(0)))
        for index in (1, 2):
            stack.enter_context(
                Process(*named(index), plimsoll, "worker", "--join", address, *flags)
            )
        server.await_log(r"link from host\d \(10.77.0.\d\) to host\d \(10.77.0.\d\): .*bit/s")
        server.await_ready()
        doctor = [*client, "doctor", "--coordinator", address]
        wait_for(lambda: len(examine(*doctor)["hosts"]) == 3)
        diagnosis = examine(*doctor, "--save-cluster", saved)
        assert diagnosis["healthy"] and len(diagnosis["links"]) == 6
        rate = re.search(r"network:\n +bandwidth: (\S+) Gbit/s", saved.read_text())[1]
        slowest = min(link["bytes_per_second"] for link in diagnosis["links"])
        assert float(rate) * 1e9 / 8 == pytest.approx(slowest, rel=1e-3)

        live = run(*client, "plan", tiny_gguf, "--json", "--stages", 3, "--coordinator", address)
        offline = plan(plimsoll, tiny_gguf, "--stages", 3, "--cluster", saved)
        assert "1 Gb Ethernet" not in live.stdout
        assert speeds(offline) == pytest.approx(speeds(json.loads(live.stdout)), rel=1e-2)

        assert run(*hosts[1], "ip", "route", "add", "prohibit", "10.77.0.3").returncode == 0
        errors = found(examine(*doctor), "link", "ERROR")
        assert [error.split(":")[0] for error in errors] == [
            "host1 (10.77.0.2) to host2 (10.77.0.3)",
            "host2 (10.77.0.3) to host1 (10.77.0.2)",
        ]
