"""Models as Ollama stores them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def add_model(store: Path, manifest: str, weights: bytes | None, **layers: Any) -> None:
    """`manifest` is HOST/NAMESPACE/MODEL/TAG. A layer that is not text or bytes becomes JSON."""
    blobs = {"model": weights} if weights else {}
    for kind, value in layers.items():
        text = value if isinstance(value, str | bytes) else json.dumps(value)
        blobs[kind] = text if isinstance(text, bytes) else text.encode()
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    entries = []
    for kind, data in blobs.items():
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        media_type = f"application/vnd.ollama.image.{kind}"
        entries.append({"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)})
    path = store / "manifests" / manifest
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 2, "layers": entries or None}))


def rewrite_gguf(
    source: Path,
    path: Path,
    keys: Mapping[str, Any],
    vision: bool = False,
    renames: Mapping[str, str] | None = None,
) -> Path:
    """Copies a GGUF with `keys` set, or removed where None, and perhaps with a vision tower.

    `renames` replaces parts of the architecture, and of the names of keys and tensors.
    """

    def renamed(name: str) -> str:
        for old, new in (renames or {}).items():
            name = name.replace(old, new)
        return name

    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, renamed(reader.fields["general.architecture"].contents()))
    for name, field in reader.fields.items():
        if name not in keys and name != "general.architecture" and not name.startswith("GGUF."):
            writer.add_key_value(renamed(name), field.contents(), *field.types[:2])
    for name, value in keys.items():
        if value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    if vision:
        writer.add_tensor("v.patch_embedding.weight", np.ones((8, 3, 14, 14), np.float16))
        writer.add_tensor("mm.mm_input_projection.weight", np.ones((8, 8), np.float16))
    for tensor in reader.tensors:
        writer.add_tensor(renamed(tensor.name), tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
