"""Clients that keep requests running, and check every token against an undisturbed run."""

import itertools
import random
import threading
import time
from collections.abc import Iterator
from typing import Any

import grpc
from support.clients import METADATA, inference, inference_stub
from support.cluster import PATIENCE_S, Server

CLIENTS = 4
# Another split rounds differently, so a prompt is used only if no choice is nearly a tie. This
# suffices for float weights; quantised ones round their inputs to 8 bits, which magnifies it.
LEAST_MARGIN_NATS = 0.005

Prompt = tuple[int, ...]


def _generate(
    server: Server, model: str, prompt: Prompt, count: int, **options: Any
) -> Iterator[Any]:
    request = inference.GenerateRequest(
        model=model,
        token_ids={"ids": prompt},
        options={"max_tokens": count, "temperature": 0, "ignore_eos": True, **options},
    )
    for response in inference_stub(server).Generate(request, metadata=METADATA, timeout=PATIENCE_S):
        yield from response.tokens


def undisturbed_answers(
    server: Server, chance: random.Random, model: str = ""
) -> dict[Prompt, list[int]]:
    answers: dict[Prompt, list[int]] = {}
    shared = [chance.randrange(256) for _ in range(40)]  # So that prefixes are found in the cache.
    while len(answers) < CLIENTS + 2:
        prompt = (*shared[: chance.randrange(40)], *chance.choices(range(256), k=5))
        tokens = list(_generate(server, model, prompt, chance.randint(10, 40), top_logprobs=2))
        margins = [t.top_logprobs[0].logprob - t.top_logprobs[1].logprob for t in tokens]
        if min(margins) > LEAST_MARGIN_NATS:
            answers[prompt] = [token.id for token in tokens]
    return answers


class Load:
    """Runs until `finish`. A request may fail only across a change of `coordinator_restarts`."""

    def __init__(self, server: Server, answers: dict[Prompt, list[int]], model: str = "") -> None:
        self.coordinator_restarts = 0
        self.answered = 0
        self.token_times: list[float] = []
        self._server = server
        self._model = model
        self._answers = answers
        self._errors: list[str] = []
        self._stopping = False
        self._threads = [
            threading.Thread(target=self._ask, args=[first], daemon=True)
            for first in range(CLIENTS)
        ]
        for thread in self._threads:
            thread.start()

    def has_token_after(self, moment: float) -> bool:
        assert not self._errors, self._errors
        return bool(self.token_times) and self.token_times[-1] > moment

    def longest_pause_s(self) -> float:
        return max(b - a for a, b in itertools.pairwise(sorted(self.token_times)))

    def finish(self) -> None:
        self._stopping = True
        for thread in self._threads:
            thread.join(PATIENCE_S)
            assert not thread.is_alive(), "a request hangs"
        assert not self._errors, self._errors

    def _ask(self, first: int) -> None:
        served_by = 0  # The coordinator that last answered this client in full.
        for prompt in itertools.islice(itertools.cycle(self._answers), first, None):
            if self._stopping:
                return
            expected, received = self._answers[prompt], []
            # Every other client predicts its answer, but for one token in eight.
            guesses = [token + (token % 8 == 0) for token in expected] if first % 2 else []
            options = {"predicted_token_ids": {"ids": guesses}}
            restarts = self.coordinator_restarts
            try:
                for token in _generate(self._server, self._model, prompt, len(expected), **options):
                    received.append(token.id)
                    self.token_times.append(time.monotonic())
                self.answered += 1
                served_by = restarts
            except grpc.RpcError as error:
                is_retryable = error.code() == grpc.StatusCode.UNAVAILABLE
                if not is_retryable or served_by == self.coordinator_restarts:
                    self._errors.append(f"a request was lost: {error.details()}")
                expected = expected[: len(received)]
                time.sleep(0.1)
            if received != expected:
                self._errors.append(f"expected {expected} and got {received}")
