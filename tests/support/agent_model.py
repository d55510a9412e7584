"""A reciter that plays an agent's model: it calls a tool that it knows, and reports the result."""

from pathlib import Path

from support.reciter import make_reciter

# A reciter cannot say a token twice, so one that ends in ′ is a second token of the same spelling.
OPEN, CLOSE = "<tool_call>", "</tool_call>"
SPEECHES = {
    "#": [
        *["On it.", OPEN + "′", '\n{"name": "apply_patch", "arguments": {"input": "*** Begin'],
        *[" Patch\\n*** Add File: made.txt\\n", '+made\\n*** End Patch"}}\n', CLOSE + "′"],
        *[OPEN + "′′", '\n{"name": "maps__find", "arguments": {}}\n', CLOSE + "′′"],
    ],
    "$": [
        *[OPEN + "′′′", '\n{"name": "exec_command", "arguments": {"cmd": "echo made'],
        *[' > made.txt"}}\n', CLOSE + "′′′"],
    ],
    "%": [
        *[OPEN + "′′′′", '\n{"name": "Bash", "arguments": {"command": "echo made'],
        *[' > made.txt"}}\n′', CLOSE + "′′′′"],
    ],
    ":": ["It is", " sunny ☀"],
    "=": ["<think>′", "Hmm.", "</think>′", "Hello", " there. Bye"],
    "~": ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "return 1"],
    # Last, since a strict tool's grammar knows only the last token of each spelling.
    "!": [
        *["<think>", "I need", " the weather.", "</think>", OPEN, '\n{"name": "get_weather", '],
        *['"arguments": {"city": "Zü', 'rich"}}\n', CLOSE],
    ],
}
# `brief` keeps a coding agent's long prompt quick to compute.
TEMPLATE = """\
{% set cues = {'get_weather': '!', 'apply_patch': '#', 'exec_command': '$', 'Bash': '%'} %}
{% set names = (tools or []) | map(attribute='function.name') | list %}
{% set size = 300 if brief else 1000000 %}
{% if tools %}<|im_start|>system
Answer with <tool_call>{"name": ..., "arguments": ...}</tool_call>. {{ (tools | tojson)[:size] }}
<|im_end|>{% endif %}
{% for m in messages %}<|im_start|>{{ m.role }} {{ m.tool_call_id }} {{ m.reasoning_content }}
{{ (m.content or '')[:size] }}{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant {{ enable_thinking }} {{ reasoning_effort }}
{{ ':' if messages | selectattr('role', 'eq', 'tool') | list
    else cues[cues | select('in', names) | first] | default('=') }}{% endif %}
"""


def make_agent_model(folder: Path) -> Path:
    make_reciter(folder, SPEECHES)
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("′", ""))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
