"""Gives a random Qwen3.5 a prediction layer (MTP), and computes it from `transformers`' layers.

`transformers` skips that layer, but it is one of its decoder layers between norms and a projection,
which are put together here as vLLM's `Qwen3_5MultiTokenPredictor` has them.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from support.models import Shape, make_model, to_gguf
from support.recent_shapes import with_options

GGUF_NAMES = {
    "mtp.fc.weight": "eh_proj",
    "mtp.pre_fc_norm_embedding.weight": "enorm",
    "mtp.pre_fc_norm_hidden.weight": "hnorm",
    "mtp.norm.weight": "shared_head_norm",
}


class PredictingModel:
    def __init__(self, root: Path, shape: Shape) -> None:
        self.root, self.shape = root, shape
        self.folder = make_model(root / "with-mtp", shape)
        self._plain = make_model(root / "plain", shape)
        alone = with_options(replace(shape, layers=1), layer_types=["full_attention"])
        self._layer = make_model(root / "layer", alone, seed=1)
        generator = np.random.default_rng(2)
        sizes = (shape.hidden, 2 * shape.hidden)
        self._own = {"mtp.fc.weight": generator.normal(0, sizes[1] ** -0.5, sizes)}
        for name in ("embedding", "hidden"):
            self._own[f"mtp.pre_fc_norm_{name}.weight"] = generator.normal(0, 0.25, shape.hidden)
        weights = {name: values.astype(np.float32) for name, values in self._own.items()}
        for name, values in load_file(self._layer / "model.safetensors").items():
            if name.startswith(("model.layers.", "model.norm.")):
                weights[name.replace("model.", "mtp.", 1)] = values
        self._own = weights
        path = self.folder / "model.safetensors"
        save_file(load_file(path) | weights, path, metadata={"format": "pt"})

    def gguf(self, name: str) -> Path:
        """Without the layer."""
        return Path(to_gguf(self._plain, self.root / name))

    def layer_gguf(self, name: str, *, with_model: bool) -> Path:
        """The layer as the last block, after the model's own or alone. It has no tokenizer."""
        model = gguf.GGUFReader(self.gguf("model-of-" + name))
        layer = gguf.GGUFReader(to_gguf(self._layer, self.root / ("layer-of-" + name)))
        block = f"blk.{self.shape.layers}."
        tensors = {t.name: t.data for t in model.tensors if with_model or "blk." not in t.name}
        tensors |= {
            t.name.replace("blk.0.", block): t.data for t in layer.tensors if "blk." in t.name
        }
        for stored, role in GGUF_NAMES.items():
            tensors[f"{block}nextn.{role}.weight"] = self._own[stored] + np.float32("norm" in role)
        architecture = model.fields["general.architecture"].contents()
        writer = gguf.GGUFWriter(self.root / name, architecture)
        for key, field in model.fields.items():
            if key.startswith(f"{architecture}.") and not key.endswith("block_count"):
                writer.add_key_value(key, field.contents(), *field.types)
        writer.add_block_count(self.shape.layers + 1)
        writer.add_nextn_predict_layers(1)
        for tensor, values in tensors.items():
            writer.add_tensor(tensor, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return self.root / name

    def draft_logits(
        self, rounds: Sequence[tuple[Sequence[int], Sequence[int]]]
    ) -> NDArray[np.float32]:
        """A row for each draft. A round is the known tokens and the drafts after them."""
        load = transformers.AutoModelForCausalLM.from_pretrained
        model, layer = load(self._plain), load(self._layer).model

        def normed(values: Any, name: str) -> Any:
            norm = type(layer.norm)(self.shape.hidden, eps=layer.config.rms_norm_eps)
            norm.weight.data.copy_(torch.tensor(self._own[f"mtp.pre_fc_norm_{name}.weight"]))
            return norm(values)

        longest = max((known for known, _ in rounds), key=len)
        all_results = model.model(torch.tensor([longest]))[0]
        rows = []
        for known, drafts in rounds:
            tokens, results = list(known[1:]), all_results[:, : len(known) - 1]
            for draft in drafts:
                embedded = model.model.embed_tokens(torch.tensor([tokens]))
                both = torch.cat([normed(embedded, "embedding"), normed(results, "hidden")], -1)
                own = layer(inputs_embeds=both @ torch.tensor(self._own["mtp.fc.weight"]).T)[0]
                rows.append(model.lm_head(own[0, -1]))
                tokens.append(draft)
                results = torch.cat([results, own[:, -1:]], 1)
        return np.asarray(torch.stack(rows).detach())
