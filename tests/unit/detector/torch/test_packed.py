import pytest
import torch

from tests.tiny import messages, save_encoder
from upstander_client.recipes import compile_recipe
from upstander_common.errors import UpstanderError
from upstander_detector.model.compute import PRECISION

CPU = torch.device("cpu")
WIDE = {"hidden_size": 256, "num_hidden_layers": 2}


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "xlm-roberta", "electra"])
def test_a_packed_batch_gives_what_a_padded_one_gives(tmp_path, make_plan, kind):
    folder = save_encoder(tmp_path / "member", kind, initializer_range=0.3)
    (member,) = compile_recipe(
        make_plan(f"model.members={folder}", "privacy.mode=off")
    ).ensemble.members
    for adapter in member.adapters.values():
        adapter.b.normal_()
    tokens = member.encoder.tokenise([text for text, _ in messages(30)])
    with torch.no_grad():
        (pooled, prefixes), (expected, padded) = member.encode(tokens), member.encode_padded(tokens)
    assert member.packed
    torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=1e-4)
    for prefix, states, row in zip(prefixes, padded, tokens, strict=True):
        torch.testing.assert_close(prefix, states[: len(row)], atol=1e-4, rtol=1e-4)


def test_bfloat16_is_close_to_float32_and_the_same_in_any_batch(tmp_path, make_plan, monkeypatch):
    plan = make_plan(
        f"model.members={save_encoder(tmp_path / 'm', 'bert', **WIDE)}", "privacy.mode=off"
    )
    usual = compile_recipe(plan, CPU).ensemble.members[0]
    monkeypatch.setenv(PRECISION, "float32")
    exact = compile_recipe(plan, CPU).ensemble.members[0]
    tokens = usual.encoder.tokenise([text for text, _ in messages(40)])
    with torch.no_grad():
        rounded, expected = usual.encode(tokens)[0], exact.encode(tokens)[0]
        alone = torch.cat([usual.encode([row])[0] for row in tokens])
    error = float((rounded - expected).norm() / expected.norm())
    assert error < 0.01
    assert (error > 0) == bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    torch.testing.assert_close(alone, rounded, atol=1e-5, rtol=0)
    assert (usual.cache_keys != exact.cache_keys) == usual.packed.bfloat16
    monkeypatch.setenv(PRECISION, "half")
    with pytest.raises(UpstanderError, match="auto or float32"):
        compile_recipe(plan, CPU)
