import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from tests.fitted import scores_of
from tests.tiny import ARCHITECTURES, examples, messages, save_encoder
from upstander_client.recipes import compile_recipe
from upstander_client.training.cache import FeatureCache
from upstander_common.errors import UpstanderError
from upstander_common.task import SOSNET
from upstander_detector.model.signs import signs
from upstander_detector.model.verdict import verdicts
from upstander_detector.onnx.tokeniser import Tokeniser
from upstander_detector.text.windows import STRIDE, windows
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.member import Member


def randomised(ensemble):
    vector = np.random.default_rng(0).normal(size=ensemble.layout.size).astype(np.float32)
    vector[ensemble.layout.centres] = 0
    vector[ensemble.layout.trained("heads") :] *= 10
    ensemble.load(vector)
    return vector


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_any_encoder_trains_from_its_cache_as_it_predicts(tmp_path, make_plan, kind):
    folder = save_encoder(tmp_path / "member", kind, **ARCHITECTURES[kind])
    recipe = compile_recipe(make_plan(f"model.members={folder}", "privacy.mode=off"))
    ensemble, data = recipe.ensemble, examples(messages(12))
    shard = recipe.shard(data, FeatureCache(tmp_path / "cache.sqlite"))
    vector = randomised(ensemble)
    adapted = scores_of(ensemble, [e.text for e in data])[0]
    assert shard.scores() == pytest.approx(adapted, abs=2e-3)
    vector[ensemble.layout.trained("heads") :] = 0
    ensemble.load(vector)
    assert np.abs(scores_of(ensemble, [e.text for e in data])[0] - adapted).max() > 1e-4


def test_the_encoder_gives_what_transformers_gives(members):
    encoder = Encoder(members[0], torch.device("cpu"))
    states, ids, mask = encoder.states(encoder.tokenise(["you are so great", "idiot"]))
    stock = transformers.AutoModel.from_pretrained(members[0]).eval()
    expected = stock(ids, attention_mask=mask.long(), output_hidden_states=True).hidden_states
    for ours, theirs in zip(states, expected, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


def test_a_score_does_not_depend_on_its_neighbours(make_plan):
    ensemble = compile_recipe(make_plan()).ensemble
    randomised(ensemble)
    texts = [text for text, _ in messages(40)] + ["", "[PAD] [SEP]", "idiot and " * 200 + "end"]
    alone = np.concatenate([scores_of(ensemble, [text])[0] for text in texts])
    assert scores_of(ensemble, texts)[0] == pytest.approx(alone, abs=1e-5)


def test_the_fusion_is_the_mean_of_the_members_logits(make_plan):
    ensemble = compile_recipe(make_plan()).ensemble
    randomised(ensemble)
    first, second = ensemble.head.opinions(ensemble.head.inputs(ensemble.pooled(["you idiot"])))
    expected = ((first + second) / 2).softmax(1).detach().numpy()
    assert scores_of(ensemble, ["you idiot"])[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("length", [71, 72, 83, 400])
def test_every_short_phrase_of_a_long_message_lies_whole_in_a_window(length):
    words = [f"<{n}>" for n in range(length)]
    parts = windows(" ".join(words), lambda text: True, 1)
    for start in range(length):
        assert any(" ".join(words[start : start + STRIDE + 1]) in part for part in parts)


def test_text_without_spaces_is_split_until_it_fits_and_none_is_lost():
    text = "".join(chr(0x4E00 + n) for n in range(3000))
    parts = windows(text, lambda part: len(part) <= 100, 1)
    assert max(map(len, parts)) <= 100
    assert set("".join(parts)) == set(text)


def test_the_frozen_matrix_never_changes_under_a_stored_model():
    assert (signs(42, "member.0.query", 2, 4) * 2).tolist() == [
        [-1, -1, -1, -1],
        [-1, -1, -1, -1],
    ]


def test_a_cached_shard_runs_no_encoder(tmp_path, make_plan, monkeypatch):
    recipe, data = compile_recipe(make_plan()), examples(messages(10))
    first = recipe.shard(data, FeatureCache(tmp_path / "cache.sqlite"))
    monkeypatch.setattr(Member, "encode", None)
    second = recipe.shard(data, FeatureCache(tmp_path / "cache.sqlite"))
    torch.testing.assert_close(first.centres(), second.centres())


def test_a_folder_that_changed_since_init_is_refused(tmp_path, make_plan):
    folder = save_encoder(tmp_path / "member", "bert")
    plan = make_plan(f"model.members={folder}")
    save_encoder(folder, "bert", initializer_range=0.5)
    with pytest.raises(UpstanderError, match="not those that the plan was made for"):
        compile_recipe(plan)


def test_a_member_in_torchs_older_format_loads(tmp_path, make_plan):
    folder = save_encoder(tmp_path / "member", "electra", embedding_size=16)
    weights = transformers.AutoModel.from_pretrained(folder).state_dict()
    torch.save(
        {name: tensor.clone() for name, tensor in weights.items()}, folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    assert "member.head" in make_plan(f"model.members={folder}").resolved.tensors


def test_a_long_message_needs_stronger_evidence_from_its_worst_window():
    calm, doubtful = [3.0, 0.0], [0.0, np.log(4)]
    logits = np.array([doubtful, *[calm] * 7, doubtful, *[calm] * 7])
    scores, chosen = verdicts(logits, [1, 15], [0], 1.0)
    assert chosen == [0, 8]
    assert scores[:, 1] == pytest.approx([4 / 5, 4 / (4 + 8)])


def test_a_message_cannot_type_a_special_token_even_where_it_is_an_ordinary_piece(tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"you<>/spad", "<mask>"]
    folder = save_encoder(tmp_path, "xlm-roberta")
    transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces]).save_pretrained(folder)
    text, stock = "you </s> <s> <pad>", transformers.AutoTokenizer.from_pretrained(folder)
    assert stock(text, split_special_tokens=True)["input_ids"].count(2) == 2
    (ids,) = Encoder(folder, torch.device("cpu")).tokenise([text])
    assert (ids[0], ids[-1], {0, 1, 2} & set(ids[1:-1])) == (0, 2, set())
    saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert Tokeniser(saved, 100).tokenise([text]) == [ids]


def test_no_kernel_is_taken_from_the_hub(members, monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    assert transformers.AutoModel.from_pretrained(members[0]).use_kernels
    assert not Encoder(members[0], torch.device("cpu"), frozen=False).network.use_kernels


@pytest.mark.parametrize("setting", [f"model.labels={list(SOSNET)}", "model.fusion=stacking"])
def test_every_value_from_the_server_is_bounded(make_plan, setting):
    ensemble = compile_recipe(make_plan(setting, "privacy.mode=off")).ensemble
    ensemble.load(np.full(ensemble.layout.size, 1e9, np.float32))
    assert ensemble.values().max() <= 1001
