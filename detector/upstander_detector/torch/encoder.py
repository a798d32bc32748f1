"""A Hugging Face encoder whose forward pass can start from a cached layer."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from upstander_common.errors import UpstanderError
from upstander_detector.text.tokens import special_ids, without_typed
from upstander_detector.torch.batches import fixed_width
from upstander_detector.torch.device import needs_fixed_shapes
from upstander_detector.torch.frozen_linear import speed_up

_AS_TEXT = {
    **dict.fromkeys(("split_special_tokens", "return_special_tokens_mask"), True),
    **dict.fromkeys(("truncation", "return_attention_mask", "return_token_type_ids"), False),
}


class Encoder:
    """State `i` is the input of layer `i`: 0 is the embeddings, and `depth` is the output.

    The architecture's own `forward` runs, with its masks and position terms. Layers that are
    cached pass their input on untouched. An instance serves one thread at a time.
    """

    def __init__(
        self, folder: Path, device: torch.device, max_tokens: int = 256, frozen: bool = True
    ) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
        try:
            self._tokeniser = transformers.AutoTokenizer.from_pretrained(folder, **options)
            network = transformers.AutoModel.from_pretrained(
                folder, dtype=torch.float32, use_kernels=False, **options
            )
        except Exception as error:  # Each architecture and file format fails in its own way.
            cause = str(error).strip().partition("\n")[0][:200]
            raise UpstanderError(f"{folder} cannot be loaded as an encoder: {cause}") from error
        self.device, self._specials = device, special_ids(self._tokeniser.added_tokens_decoder)
        self.network = network.requires_grad_(False).eval().to(device)
        stacks = [module for module in network.modules() if isinstance(module, nn.ModuleList)]
        if network.config.is_encoder_decoder or not stacks:
            raise UpstanderError(f"{folder} is not an encoder such as BERT.")
        self.layers = max(stacks, key=lambda stack: sum(p.numel() for p in stack.parameters()))
        self.cost = sum(parameter.numel() for parameter in self.layers.parameters())
        self.fixed = needs_fixed_shapes(device)
        """Whether a batch is padded to a width that follows from its longest row's length."""
        if frozen and not self.fixed:
            speed_up(self.layers, device)
        # RoBERTa's positions start at 2.
        positions = getattr(network.config, "max_position_embeddings", max_tokens + 2) - 2
        self.max_tokens: int = min(max_tokens, positions, self._tokeniser.model_max_length)
        self._states: list[Tensor] = []
        self._resume: tuple[int, Tensor] | None = None
        self._rest_of_output: tuple[None, ...] | None = None
        for layer in self.layers:
            layer.forward = partial(self._run_layer, layer.forward)
        with torch.no_grad():
            probe, _, _ = self.states(self.tokenise(["a"]))
        self.depth = len(probe) - 1
        self.widths = [state.shape[-1] for state in probe]

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokeniser.get_vocab())

    def tokenise(self, texts: Sequence[str]) -> list[list[int]]:
        """A message that spells out a special token, such as [SEP], stays ordinary text."""
        if not texts:
            return []
        encoded = self._tokeniser(list(texts), **_AS_TEXT)
        rows = zip(encoded["input_ids"], encoded["special_tokens_mask"], strict=True)
        blank = [self._tokeniser.unk_token_id or 0]
        return [without_typed(self._specials, *row) or blank for row in rows]

    def states(
        self, tokens: Sequence[Sequence[int]], resume: tuple[int, Tensor] | None = None
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """Every state, the padded ids and their mask. States before `resume` are void."""
        width, pad = max(map(len, tokens)), self._tokeniser.pad_token_id or 0
        width = min(fixed_width(width), self.max_tokens + 1) if self.fixed else width
        ids = torch.tensor([[*row, *[pad] * (width - len(row))] for row in tokens])
        mask = torch.arange(width) < torch.tensor([len(row) for row in tokens])[:, None]
        ids, mask = ids.to(self.device), mask.to(self.device)
        if resume and (short := width - resume[1].shape[1]):
            resume = resume[0], nn.functional.pad(resume[1], (0, 0, 0, short))
        self._states, self._resume = [], resume
        try:
            output = self.network(input_ids=ids, attention_mask=mask.long())
            return [*self._states, output.last_hidden_state], ids, mask
        finally:
            self._states, self._resume = [], None

    def _run_layer(self, run: Callable[..., Any], hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        index = len(self._states)
        start, cached = self._resume or (0, hidden)
        hidden = cached if index == start else hidden
        self._states.append(hidden)
        if index < start:
            return hidden if self._rest_of_output is None else (hidden, *self._rest_of_output)
        output = run(hidden, *args, **kwargs)
        self._rest_of_output = None if isinstance(output, Tensor) else (None,) * (len(output) - 1)
        return output
