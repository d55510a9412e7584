import contextlib
import os

import pytest
from support.cluster import run
from support.models import Shape, make_model, to_gguf


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random llama whose heads, feed-forward width and vocabulary divide evenly over no split."""
    shape = Shape(layers=5, hidden=160, heads=10, kv_heads=2, context=2048)
    return make_model(tmp_path_factory.mktemp("tiny"), shape)


@pytest.fixture(scope="session")
def tiny_gguf(tiny, tmp_path_factory):
    return to_gguf(tiny, tmp_path_factory.mktemp("tiny_gguf") / "tiny.gguf", "Q8_0")


@pytest.fixture
def hosts():
    """Command prefixes for four network namespaces on one bridge; host i is 10.77.0.(i + 1)."""
    names = [f"plimsoll-{os.getpid()}-{i}" for i in range(4)]

    def ip(arguments):
        result = run("ip", *arguments.split())
        assert result.returncode == 0, result.stderr

    with contextlib.ExitStack() as stack:
        for name in names:
            if run("ip", "netns", "add", name).returncode != 0:
                pytest.skip("network namespaces need root")
            stack.callback(run, "ip", "netns", "delete", name)
            ip(f"-n {name} link set lo up")
        ip(f"-n {names[0]} link add eth0 type bridge")
        for index, name in enumerate(names):
            if index > 0:
                ip(f"-n {names[0]} link add port{index} type veth peer name eth0 netns {name}")
                ip(f"-n {names[0]} link set port{index} master eth0 up")
            ip(f"-n {name} address add 10.77.0.{index + 1}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
        yield [["ip", "netns", "exec", name] for name in names]
