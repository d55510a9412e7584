"""Servers for the tests of the APIs, which name this module in `pytest_plugins`."""

# Imports are not followed when type checking, so pytest's types are unknown.
# mypy: allow-untyped-decorators, no-warn-return-any

from collections.abc import Iterator
from pathlib import Path

import pytest
from support.agent_model import make_agent_model
from support.cluster import Server, split_flags
from support.models import Shape, make_model
from support.reciter import make_reciter
from support.reference_model import ReferenceModel


@pytest.fixture(scope="session")
def api_reference(tmp_path_factory: pytest.TempPathFactory) -> ReferenceModel:
    return ReferenceModel(make_model(tmp_path_factory.mktemp("api"), Shape(layers=2)))


@pytest.fixture(scope="module")
def api_server(plimsoll: Path, api_reference: ReferenceModel) -> Iterator[Server]:
    """The reference's model in two stages, with a KV pool of 1,024 tokens."""
    flags = [*split_flags("1,1"), "--context", "512", "--concurrency", "2"]
    with Server(plimsoll, api_reference.folder, *flags) as server:
        yield server.await_ready()


@pytest.fixture(scope="session")
def reciter(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_reciter(tmp_path_factory.mktemp("reciter"))


@pytest.fixture(scope="module")
def reciter_server(plimsoll: Path, reciter: Path) -> Iterator[Server]:
    flags = [*split_flags("1,1"), "--context", "32768", "--max-queue", "4"]
    with Server(plimsoll, reciter, *flags, "--chat-template", reciter / "tools.jinja") as server:
        yield server.await_ready()


@pytest.fixture(scope="module")
def agent_server(plimsoll: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    model = make_agent_model(tmp_path_factory.mktemp("agent"))
    flags = [*split_flags("1,1"), "--context", "2048", "--temperature", "0"]
    with Server(plimsoll, model, *flags) as server:
        yield server.await_ready()
