"""What `transformers` makes of a model folder, to compare a server's answers with."""

from pathlib import Path
from typing import Any

import torch
import transformers


class ReferenceModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self._model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def chat_ids(self, messages: list[Any], **template_arguments: Any) -> list[int]:
        encoded = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, **template_arguments
        )
        return list(encoded["input_ids"])

    def greedy_text(self, prompt: list[int], tokens: int) -> str:
        ids = torch.tensor([prompt])
        output = self._model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, do_sample=False
        )
        return str(self.tokenizer.decode(output[0, len(prompt) :], skip_special_tokens=True))
