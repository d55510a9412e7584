"""How near GLM, DeepSeek and Flash-Next come to choosing other experts, groups or keys."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

SIGMOID_SLOPE = 0.25


def margins_of(model: Any, tokens: Sequence[int]) -> NDArray[np.float32]:
    """For each token, the least lead of something chosen over something else, in any layer."""
    config = model.config.get_text_config()
    leads = [torch.full((len(tokens),), torch.inf)]

    def note(scores: Any, chosen: int, scale: float = 1) -> None:
        if chosen < scores.shape[-1]:
            ranked = scores.sort(descending=True).values
            leads.append((ranked[:, chosen - 1] - ranked[:, chosen]).nan_to_num(torch.inf) / scale)

    def note_routing(router: Any, _inputs: Any, out: Any) -> None:
        if not hasattr(router, "e_score_correction_bias"):
            return note(out[0], config.num_experts_per_tok)
        merits = out[0].sigmoid() + router.e_score_correction_bias
        merits = merits.reshape(len(tokens), config.n_group, -1)
        groups = merits.topk(2).values.sum(-1)
        note(groups, config.topk_group, SIGMOID_SLOPE)
        merits[groups < groups.topk(config.topk_group).values[:, -1:]] = -torch.inf
        return note(merits.flatten(1), config.num_experts_per_tok, SIGMOID_SLOPE)

    modeling = transformers.models.qwen4_exp.modeling_qwen4_exp
    select = modeling.select_compression_indices

    def note_keys(scores: Any, *arguments: Any, **options: Any) -> Any:
        size, own = config.indexer_compress_ratio, scores.reshape(len(tokens), -1)
        ends = size * (1 + torch.arange(own.shape[1]))
        unseen = ends > 1 + torch.arange(len(tokens))[:, None]
        note(own.masked_fill(unseen, -torch.inf), config.indexer_budget // size)
        return select(scores, *arguments, **options)

    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(note_routing)
    with torch.no_grad(), mock.patch.object(modeling, "select_compression_indices", note_keys):
        model(torch.tensor([tokens]))
    return np.asarray(torch.stack(leads).min(dim=0).values)
