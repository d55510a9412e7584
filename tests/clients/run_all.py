"""Drives real clients and coding agents, with their default settings, against two split servers.

One serves SmolLM2-135M-Instruct, whose answers must fit their schemas. The other serves a reciter,
since no model that small calls a tool unless it is forced to. The clients are installed from
requirements.txt into an environment of their own.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from huggingface_hub import snapshot_download  # noqa: E402
from support.agent_model import make_agent_model  # noqa: E402
from support.cluster import API_KEY, Server, split_flags  # noqa: E402

# SmolLM2's own template does not show tools.
TEMPLATE = """\
{% if tools %}<|im_start|>system
Call a tool as <tool_call>{"name": ..., "arguments": ...}</tool_call>. Tools: {{ tools | tojson }}
<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or '' }}{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>
{% endfor %}<|im_start|>assistant
"""


def install(folder: Path) -> Path:
    """Returns the environment's Python."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [str(folder / "bin/pip"), "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "-r", str(HERE / "requirements.txt")], check=True)
    return folder / "bin/python"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll", type=Path)
    parser.add_argument("names", nargs="*", help="run only the checks that start with one of these")
    parser.add_argument("--python", type=Path, help="one that has the clients already")
    arguments = parser.parse_args()
    python = arguments.python or install(Path.home() / ".cache/plimsoll/clients")
    smollm = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    with tempfile.TemporaryDirectory() as scratch:
        template = Path(scratch, "tools.jinja")
        template.write_text(TEMPLATE)
        common = [*split_flags("1,1"), "--context", "4096", "--temperature", "0"]
        real_flags = [*common, "--chat-template", str(template), "--max-tokens", "200"]
        reciter_flags = [*common, "--chat-template-kwargs", '{"brief": true}']
        reciter = make_agent_model(Path(scratch, "reciter"))
        with (
            Server(arguments.plimsoll, smollm, "--quantize", "q8_0", *real_flags) as real,
            Server(arguments.plimsoll, reciter, *reciter_flags) as scripted,
        ):
            # Nothing is inherited, so no client finds a user's own keys or settings.
            environment = {
                "HOME": scratch,
                "PATH": "/usr/bin:/bin",
                "REAL_URL": f"http://{real.await_ready().http}",
                "SCRIPTED_URL": f"http://{scripted.await_ready().http}",
                "PLIMSOLL_API_KEY": API_KEY,
                "OPENAI_AGENTS_DISABLE_TRACING": "1",
            }
            command = [python, HERE / "checks.py", *arguments.names]
            result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    print(result.stdout, end="")  # After the servers' logs.
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
