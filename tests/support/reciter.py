"""A model that says set things, since no random or tiny real one calls a tool reliably.

Its layers add nothing, so the next token depends only on the last, and each piece of a speech is a
token of its own. The chat template ends with the cue for the speech that suits the conversation.
"""

from pathlib import Path

import torch
import transformers
from support.models import Shape, make_model

SPEECHES = {
    # There are tools.
    "\n": [
        *["<think>", "I need", " the weather.", "</think>", "<tool_call>", '{"name": "get_'],
        *['weather", "arguments": {"ci', 'ty": "Zürich"}}', "</tool_call>"],
    ],
    # The last message is a tool's result.
    ":": ["It is", " sunny ☀"],
    # There is a system message. This one never ends.
    "*": [" and on", " and on"],
    # Only a raw prompt ends in this one.
    "^": ['<img src=x onerror="alert(1)">', "<b>bold</b>", "&amp;</p><script>"],
    # None of those: an answer that tries to drive the terminal.
    "=": ["<think>Hmm", ".</think>", "Plain\x1b]0;title\x07", "\x9b2J\r text"],
}
TEMPLATE = """\
{% if tools %}<|im_start|>system
Answer with <tool_call>{"name": ..., "arguments": ...}</tool_call>. Tools: {{ tools | tojson }}
<|im_end|>{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }} {{ message.tool_call_id }}
{{ (message.content or '').split('</think>')[-1] }}
{% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
<|im_end|>{% endfor %}
<|im_start|>assistant{{ cue or (':' if messages[-1].role == 'tool' else '\\n' if tools
    else '*' if messages[0].role == 'system' else '=') }}
"""


def make_reciter(folder: Path, speeches: dict[str, list[str]] = SPEECHES) -> Path:
    """Saves the model, with TEMPLATE beside it as `tools.jinja`, and returns `folder`."""
    make_model(folder, Shape(layers=2, context=32768))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([piece for speech in speeches.values() for piece in speech])
    following: dict[int, int] = {}
    for cue, speech in speeches.items():
        ids = tokenizer.encode(cue) + tokenizer.convert_tokens_to_ids(speech)
        following |= dict(zip(ids, ids[1:], strict=False))

    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with torch.no_grad():
        for name, values in model.named_parameters():
            values.fill_(1 if "norm" in name else 0)
        embedding, head = model.model.embed_tokens.weight, model.lm_head.weight
        embedding[:, 0] = 1  # Whatever is not in a speech, or ends one, leads to the end token.
        head[tokenizer.eos_token_id, 0] = 10
        for axis, (token, successor) in enumerate(following.items(), start=1):
            embedding[token, 0], embedding[token, axis] = 0, 1
            head[successor, axis] = 10
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "tools.jinja").write_text(TEMPLATE)
    return folder
