"""A model with recurrent layers: the prefix cache, preemption, choices and a lost worker."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.clients import METADATA, activity, inference, inference_stub, openai_client, status_of
from support.cluster import Server, split_flags
from support.models import make_model
from support.recent_shapes import LARGE, RECENT

# As Qwen3.5's does, it opens the reasoning of the next turn, and leaves out that of earlier ones.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


@pytest.fixture(scope="module")
def hybrid(request, tmp_path_factory):
    """Qwen3.5, unless a test names another. Flash-Next has state on the host too: its n-grams."""
    shape = replace((RECENT | LARGE)[getattr(request, "param", "qwen3.5")], context=8192)
    folder = make_model(tmp_path_factory.mktemp("hybrid"), shape)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def stream(server, prompt, **options):
    options = {"max_tokens": 100, "temperature": 0, "ignore_eos": True} | options
    request = inference.GenerateRequest(token_ids={"ids": prompt}, options=options)
    for response in inference_stub(server).Generate(request, metadata=METADATA):
        yield from (token.id for token in response.tokens)


@pytest.mark.parametrize(
    ("hybrid", "stages", "length"),
    [("qwen3.5", "1", 10), ("qwen3.5", "2,1", 10), ("flash-next", "1", 3)],
    indirect=["hybrid"],
)
def test_each_turn_of_a_chat_computes_little_more_than_its_new_tokens(
    plimsoll, hybrid, stages, length
):
    def ask(server, messages, **extra):
        reply = openai_client(server).chat.completions.create(
            model="m",
            messages=messages,
            max_tokens=24,
            temperature=0,
            logprobs=True,
            extra_body=extra,
        )
        return reply.choices[0].model_dump(), reply.usage

    generator = np.random.default_rng(0)
    messages, turns, earlier = [], [], 0
    with Server(plimsoll, hybrid, *split_flags(stages)) as server:
        server.await_ready()
        for turn in range(length):
            digits = "".join(map(str, generator.integers(0, 10, 300 + 7 * turn)))
            messages.append({"role": "user", "content": digits})
            choice, usage = ask(server, messages)
            extra = earlier - usage.prompt_tokens_details.cached_tokens
            print(f"turn {turn}: {usage.prompt_tokens} tokens, {extra} computed again")
            assert extra <= 48
            turns.append((list(messages), choice))
            messages.append({"role": "assistant", "content": f"answer {turn}"})
            earlier = usage.prompt_tokens
        for turn, (messages, choice) in enumerate(turns):
            cold, usage = ask(server, messages, cache_salt=f"cold {turn}")
            assert cold == choice and usage.prompt_tokens_details.cached_tokens == 0
    assert len({str(choice["message"]) for _, choice in turns}) == len(turns)


@pytest.mark.parametrize("hybrid", ["qwen3.5", "flash-next"], indirect=True)
def test_batching_and_preemption_change_no_text(plimsoll, hybrid):
    prompts = [list(range(i, 40 + 3 * i)) for i in range(8)]
    # Long drafts could finish one request before the next has come.
    flags = [*split_flags("1,1"), "--context", 256, "--draft-tokens", 1]
    with Server(plimsoll, hybrid, *flags) as server:
        server.await_ready()
        alone = [list(stream(server, prompt, max_tokens=190)) for prompt in prompts]
        with ThreadPoolExecutor(len(prompts)) as pool:
            answers = pool.map(lambda prompt: list(stream(server, prompt, max_tokens=190)), prompts)
            assert list(answers) == alone
        assert activity(server).preemptions > 0


def test_choices_go_on_from_one_state_without_disturbing_each_other(plimsoll, hybrid):
    with Server(plimsoll, hybrid, *split_flags("1")) as server:
        complete = openai_client(server.await_ready()).completions.create
        asked = {"model": "m", "prompt": list(range(200)), "max_tokens": 30, "temperature": 0}
        together = [choice.text for choice in complete(**asked, n=5).choices]
    with Server(plimsoll, hybrid, *split_flags("1")) as server:
        alone = openai_client(server.await_ready()).completions.create(**asked).choices[0].text
    assert together == [alone] * 5 and alone


def test_a_lost_worker_changes_no_text(plimsoll, hybrid):
    prompt = list(range(90))
    with Server(plimsoll, hybrid, *split_flags("1,1")) as server:
        expected = list(stream(server.await_ready(), prompt, max_tokens=2500))
        tokens = stream(server, prompt, max_tokens=2500)
        received = [next(tokens) for _ in range(20)]
        os.kill(status_of(server).workers[0].pid, signal.SIGKILL)
        assert received + list(tokens) == expected
        assert "lost cpu" in server.log
