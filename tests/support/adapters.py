"""LoRA adapters, made by PEFT."""

import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from support.models import Shape, make_model

PROJECTIONS = r".*layers\.\d+\.(self_attn|linear_attn|mlp(\.shared_expert)?)\.\w*proj\w*"


def adapt(folder: Path, shape: Shape, seed: int = 0, **options: Any) -> tuple[Path, Path, Path]:
    """The folders of a model, of an adapter for it, and of the two as PEFT merges them."""
    base = make_model(folder / "base", shape)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    options = {"r": 6, "lora_alpha": 9, "target_modules": PROJECTIONS} | options
    torch.manual_seed(seed)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**options))
    for name, values in adapted.named_parameters():
        if "lora_B" in name:
            values.data.normal_(0, 0.15)
    adapted.save_pretrained(folder / "adapter")
    merged = shutil.copytree(base, folder / "merged")
    adapted.merge_and_unload().save_pretrained(merged)
    return base, folder / "adapter", merged
