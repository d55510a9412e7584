"""What run_all.py has each client do. It is told only the address, the key and a model's name."""

# Imports are not followed when type checking, so the clients' types are unknown.
# mypy: allow-subclassing-any

import asyncio
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import agents
import anthropic
import langchain_openai
import openai
import pydantic
import pydantic_ai
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

REAL, SCRIPTED, KEY = (
    os.environ[name] for name in ["REAL_URL", "SCRIPTED_URL", "PLIMSOLL_API_KEY"]
)
GUIDE = Path(__file__).parents[2] / "docs/agents.md"
QUESTION = "Which city is the capital of France? Answer in JSON."
MESSAGES = [{"role": "user", "content": QUESTION}]
SUNNY = "It is sunny ☀"


class Capital(pydantic.BaseModel):
    """A country's capital."""

    city: Literal["Paris", "Rome", "Berlin"]
    is_large: bool


cities_asked: list[str] = []
loop = asyncio.Runner()  # One for all, since the clients close their connections late.


def get_weather(city: str) -> str:
    """Says what the weather is."""
    cities_asked.append(city)
    return "Sun"


def check_loop(answer: str) -> None:
    assert (answer, cities_asked) == (SUNNY, ["Zürich"]), (answer, cities_asked)


def openai_parse() -> None:
    chat = openai.OpenAI(base_url=f"{REAL}/v1", api_key=KEY).chat.completions
    reply = chat.parse(model="local", messages=MESSAGES, response_format=Capital)
    assert isinstance(reply.choices[0].message.parsed, Capital)


def openai_responses() -> None:
    responses = openai.OpenAI(base_url=f"{REAL}/v1", api_key=KEY).responses
    with responses.stream(model="local", input=QUESTION, text_format=Capital) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Capital)
    assert "Paris" in responses.create(model="local", input="The capital of France?").output_text


def openai_embeddings() -> None:
    embeddings = openai.OpenAI(base_url=f"{REAL}/v1", api_key=KEY).embeddings
    first, second = embeddings.create(model="local", input=["A cat", "Tax law"]).data
    assert first.embedding != second.embedding
    assert abs(sum(value * value for value in first.embedding) - 1) < 1e-3


def anthropic_parse() -> None:
    messages = anthropic.Anthropic(base_url=REAL, api_key=KEY).messages
    reply = messages.parse(model="local", max_tokens=200, messages=MESSAGES, output_format=Capital)
    assert isinstance(reply.parsed_output, Capital)


def anthropic_tool_runner() -> None:
    messages = anthropic.Anthropic(base_url=SCRIPTED, api_key=KEY).beta.messages
    tools = [anthropic.beta_tool(get_weather)]
    runner = messages.tool_runner(model="local", max_tokens=200, messages=MESSAGES, tools=tools)
    check_loop(runner.until_done().content[0].text)


def agents_model(kind: Any, url: str) -> Any:
    return kind("local", openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY))


def agents_tool(kind: Any) -> None:
    async def stream() -> Any:
        tools = [agents.function_tool(get_weather)]
        agent = agents.Agent("Helper", model=agents_model(kind, SCRIPTED), tools=tools)
        result = agents.Runner.run_streamed(agent, "Weather?")
        assert [event async for event in result.stream_events()]
        return result.final_output

    check_loop(loop.run(stream()))


def agents_output(kind: Any) -> None:
    agent = agents.Agent("Helper", model=agents_model(kind, REAL), output_type=Capital)
    assert isinstance(loop.run(agents.Runner.run(agent, QUESTION)).final_output, Capital)


def pydantic_model(kind: Any, url: str) -> Any:
    if kind is AnthropicModel:
        return kind("local", provider=AnthropicProvider(base_url=url, api_key=KEY))
    return kind("local", provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY))


def pydantic_tool(kind: Any) -> None:
    agent = pydantic_ai.Agent(pydantic_model(kind, SCRIPTED), tools=[get_weather])
    check_loop(loop.run(agent.run("Weather?")).output)


def pydantic_output(kind: Any) -> None:
    agent = pydantic_ai.Agent(pydantic_model(kind, REAL), output_type=Capital)
    assert isinstance(loop.run(agent.run(QUESTION)).output, Capital)


def langchain(method: str) -> None:
    model = langchain_openai.ChatOpenAI(base_url=f"{REAL}/v1", api_key=KEY, model="local")
    # In JSON mode only the prompt can show the form, as LangChain's manual says.
    example = [
        ("user", "The capital of Italy, in JSON?"),
        ("ai", '{"city": "Rome", "is_large": true}'),
    ]
    turns = [*example, ("user", "The capital of France, in JSON?")]
    assert isinstance(model.with_structured_output(Capital, method=method).invoke(turns), Capital)


def guide_block(language: str, word: str) -> str:
    """The settings as the guide has them, for the scripted server."""
    blocks = re.findall(rf"```{language}\n(.*?)```", GUIDE.read_text(), re.S)
    return str(next(b for b in blocks if word in b)).replace("http://127.0.0.1:7480", SCRIPTED)


def program(package: str, path: str) -> str:
    return str(importlib.metadata.distribution(package).locate_file(path))


def check_agent(command: list[str]) -> None:
    """The reciter has it write a file, and then says its one answer."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, cwd=folder, input="", capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0 and SUNNY in done.stdout, done.stdout + done.stderr
        assert Path(folder, "made.txt").read_text() == "made\n"


def codex(*flags: str) -> None:
    config = Path.home() / ".codex/config.toml"
    config.parent.mkdir(exist_ok=True)
    offline = "[analytics]\nenabled = false\n[features]\nplugins = false\n"
    config.write_text(guide_block("toml", "model_provider") + offline)
    command = [program("openai-codex-cli-bin", "codex_cli_bin/bin/codex"), "exec"]
    check_agent([*command, "--skip-git-repo-check", "--sandbox", "workspace-write", *flags, "Go"])


def claude_code() -> None:
    exports = guide_block("sh", "ANTHROPIC_BASE_URL").removesuffix("claude\n")
    claude = program("claude-agent-sdk", "claude_agent_sdk/_bundled/claude")
    flags = ["-p", "Go", "--permission-mode", "acceptEdits", "--allowedTools", "Bash(echo:*)"]
    check_agent(["bash", "-c", exports + 'exec "$@"', "-", claude, *flags])


AGENTS_APIS = {"responses": agents.OpenAIResponsesModel, "chat": agents.OpenAIChatCompletionsModel}
PYDANTIC_APIS = {
    "responses": OpenAIResponsesModel,
    "chat": OpenAIChatModel,
    "messages": AnthropicModel,
}
CHECKS: dict[str, Callable[[], None]] = {
    "openai parse": openai_parse,
    "openai responses": openai_responses,
    "openai embeddings": openai_embeddings,
    "anthropic parse": anthropic_parse,
    "anthropic tool runner": anthropic_tool_runner,
    **{f"agents tool, {api}": partial(agents_tool, kind) for api, kind in AGENTS_APIS.items()},
    **{f"agents output, {api}": partial(agents_output, kind) for api, kind in AGENTS_APIS.items()},
    **{f"pydantic-ai tool, {a}": partial(pydantic_tool, kind) for a, kind in PYDANTIC_APIS.items()},
    **{f"pydantic-ai output, {a}": partial(pydantic_output, k) for a, k in PYDANTIC_APIS.items()},
    **{
        f"langchain {m}": partial(langchain, m)
        for m in ["json_schema", "function_calling", "json_mode"]
    },
    "codex shell": codex,
    # Codex offers its free-text tool only to a model whose name it knows.
    "codex apply_patch": partial(codex, "--model", "gpt-5.5"),
    "claude code": claude_code,
}


def main() -> int:
    failures = 0
    for name, check in CHECKS.items():
        if not name.startswith(tuple(sys.argv[1:]) or ""):
            continue
        cities_asked.clear()
        try:
            check()
            print(f"ok      {name}")
        except Exception:
            failures += 1
            print(f"FAILED  {name}\n{traceback.format_exc(limit=-2)}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
