from tests.tiny import messages, save_encoder
from upstander_common.wire import codec


def test_a_whole_encoder_travels_both_ways_in_pieces(federation, tmp_path):
    member = save_encoder(tmp_path / "member", "bert", vocab_size=80_000)
    fed = federation(
        *(f"model.members={member}", "model.tuning=full", "privacy.mode=off"),
        *("federation.max_update_bytes=11000000", "federation.clients=1", "federation.rounds=2"),
    )
    lines = fed.run([messages(40)])
    assert lines[-1]["largest_update_bytes"] > 2 * codec.PIECE_BYTES
    assert not any(line["dropped"] for line in lines)
    assert fed.layout.split(fed.model())["member.weights.encoder.layer.0.output.dense.weight"].any()
