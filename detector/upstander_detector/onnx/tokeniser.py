"""A member's tokeniser, without transformers."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from upstander_detector.text.tokens import special_ids, without_typed


class Tokeniser:
    def __init__(self, tokeniser: Tokenizer, max_tokens: int) -> None:
        self.backend, self.max_tokens = tokeniser, max_tokens
        tokeniser.no_padding()
        tokeniser.no_truncation()
        # A message that spells out [SEP] stays text. The file cannot hold this setting.
        tokeniser.encode_special_tokens = True
        self._specials = special_ids(tokeniser.get_added_tokens_decoder())

    def vocabulary(self) -> dict[str, int]:
        return dict(self.backend.get_vocab())

    def tokenise(self, texts: Sequence[str]) -> list[list[int]]:
        each = self.backend.encode_batch_fast(list(texts))
        return [without_typed(self._specials, e.ids, e.special_tokens_mask) or [0] for e in each]
