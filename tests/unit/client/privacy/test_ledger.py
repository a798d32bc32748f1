import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.harness import edited, oracle_epsilon
from tests.tiny import messages
from upstander_client.privacy.ledger import Ledger
from upstander_client.protocol.participant import SiteParticipant
from upstander_client.recipes.schedule import Schedule
from upstander_common.errors import Reason, UpstanderError
from upstander_common.plan.events import Event
from upstander_common.unit import open_position
from upstander_common.wire.messages import Ask

HEADS_ONLY = "training.adapters.share_of_rounds=0"
ROWS = messages(40)


def another_run(plan, number):
    return edited(plan, resolved={"run": f"{number:016x}"})


def spend(ask, plan):
    """All that a run allows. Returns the noised size, or why the site would not join."""
    counts = ask(Ask.JOIN, plan)
    for number in range(plan.cap("heads")):
        ask(Ask.TRAIN, plan, round=number)
    return counts if isinstance(counts, Reason) else counts.sum()


def test_a_site_never_goes_past_the_plans_cap_even_across_restarts(federation):
    fed, answers = federation(HEADS_ONLY), []
    for number in range(8):
        with fed.site(ROWS) as ask:
            answers.append(ask(Ask.TRAIN, round=number))
    assert [answer is Reason.BUDGET_SPENT for answer in answers] == [False] * 5 + [True] * 3
    result = fed.privacy()
    assert [event["steps"] for event in result["events"]] == [1, 5]
    assert 0.98 <= oracle_epsilon(result["events"], 1e-5) <= result["epsilon"] <= 1


def test_a_repeated_round_is_the_same_bytes_or_is_booked_again(federation):
    fed = federation(HEADS_ONLY)
    with fed.site(ROWS) as ask:
        counts, first = ask(Ask.JOIN), ask(Ask.TRAIN, round=1)
    with fed.site(ROWS) as ask:
        assert (ask(Ask.JOIN) == counts).all()
        other = np.arange(fed.layout.size) < fed.layout.trained("heads")
        assert (ask(Ask.TRAIN, round=1, vector=other) == first).all()
        assert fed.privacy()["events"][-1]["steps"] == 1
        ask(Ask.TRAIN, round=2)
        assert (ask(Ask.TRAIN, round=1) != first).any()
    assert fed.privacy()["events"][-1]["steps"] == 3


def test_a_step_is_on_disk_before_it_is_computed(federation, monkeypatch):
    fed, seen = federation(), []
    monkeypatch.setattr(
        Schedule, "_query", lambda *_: seen.append(fed.privacy()["events"]) or 1 / 0
    )
    with fed.site(ROWS) as ask:
        assert ask(Ask.TRAIN) is Reason.FAILED
    assert [event["steps"] for event in seen[0]] == [1, 1]


def test_all_that_left_is_listed_with_its_size(federation):
    fed = federation()
    with fed.site(ROWS) as ask:
        ask(Ask.JOIN)
        update = ask(Ask.TRAIN, round=3)
        ask(Ask.VALIDATE)
    count, sent, refusal = fed.privacy()["sent"]
    assert (count["kind"], refusal["kind"]) == ("label count", "error code: refused")
    assert (sent["kind"], sent["round"], sent["run"]) == ("update", 3, fed.plan.resolved.run)
    assert 0 < sent["bytes"] - update.nbytes < 100


def test_a_release_keeps_the_recipient_that_it_had(federation):
    fed = federation()
    settings = fed.out / "site-01" / "site.toml"
    for host in ("127.0.0.1", "localhost"):
        settings.write_text(settings.read_text().replace("127.0.0.1", host))
        with fed.site([]) as ask:
            ask(Ask.JOIN)
    assert [item["to"].split(":")[0] for item in fed.privacy()["sent"]] == [
        "127.0.0.1",
        "localhost",
    ]


def test_two_clients_cannot_share_a_folder(federation):
    fed = federation()
    with fed.site(ROWS), pytest.raises(UpstanderError, match="another client"):
        fed.open("site-01", ROWS)


def test_without_the_lock_a_second_writer_still_cannot_spend(federation):
    fed = federation()
    with fed.site(ROWS) as ask:
        ask(Ask.JOIN)
    first, second = (Ledger(fed.out / "site-01" / "ledger.sqlite") for _ in range(2))
    first.book(fed.plan.digest, "heads", Event(1, 1, 1), "cohort")
    with pytest.raises(UpstanderError, match="changed by another program"):
        second.book(fed.plan.digest, "heads", Event(1, 1, 1), "cohort")


def sql(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return damage


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "overwritten": lambda path: path.write_bytes(b"x" * 20_000),
    "a booking removed": sql("DELETE FROM entries WHERE kind = 'booking'"),
    "the last entry removed": sql("DELETE FROM entries WHERE id = (SELECT max(id) FROM entries)"),
    "a digit changed": sql(
        """UPDATE entries SET body = replace(body, '"steps": 1', '"steps": 0')"""
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_missing_or_damaged_ledger_stops_the_client(federation, damage):
    fed = federation()
    with fed.site(ROWS) as ask:
        ask(Ask.TRAIN)
    DAMAGE[damage](fed.out / "site-01" / "ledger.sqlite")
    for _ in range(2):
        with pytest.raises(UpstanderError, match=r"ledger.* is (missing|damaged)"):
            fed.open("site-01", ROWS)


def test_runs_add_up_until_the_lifetime_is_spent_and_then_the_site_declines(federation):
    fed, totals = federation(HEADS_ONLY), []
    for number in range(10):
        with fed.site(ROWS) as ask:
            spend(ask, another_run(fed.plan, number))
        totals.append(fed.privacy()["epsilon"])
    result = fed.privacy()
    assert totals[0] < totals[1] < totals[5] == totals[9] <= 3
    assert 2.5 < oracle_epsilon(result["events"], 1e-5) <= result["epsilon"]
    assert result["epsilon_left"] == pytest.approx(3 - result["epsilon"])
    assert "error code: budget spent" in {item["kind"] for item in result["sent"]}


def test_old_messages_get_no_fresh_budget_and_new_ones_still_train(federation):
    fed = federation(HEADS_ONLY, "privacy.epsilon=40")
    old, new = messages(400)[:250], messages(400)[250:]
    with fed.site(old) as ask:
        assert spend(ask, fed.plan) == pytest.approx(250, abs=12)
    first = fed.privacy()["epsilon"]
    with fed.site(new[:50]) as ask:  # The old messages are deleted for a run...
        assert spend(ask, another_run(fed.plan, 1)) == pytest.approx(50, abs=12)
    flipped = [(f" {text.upper()}", "rude" if label == "none" else "none") for text, label in old]
    with fed.site(flipped + new) as ask:  # ...and come back retyped and relabelled.
        assert spend(ask, another_run(fed.plan, 2)) == pytest.approx(100, abs=12)
    assert fed.privacy()["epsilon"] == first <= 40
    assert len(fed.privacy()["runs"]) == 3


def test_new_messages_never_renew_an_authors_budget(federation):
    fed = federation(HEADS_ONLY, "privacy.epsilon=40", "privacy.unit=author")
    rows = messages(600)
    with fed.site([(*row, f"Writer{n % 60}") for n, row in enumerate(rows[:300])]) as ask:
        assert spend(ask, fed.plan) == pytest.approx(60, abs=12)
    with fed.site([(*row, f"writer{n % 100}") for n, row in enumerate(rows[300:])]) as ask:
        assert spend(ask, another_run(fed.plan, 1)) == pytest.approx(40, abs=12)
    for path in (path for path in (fed.out / "site-01").rglob("*") if path.is_file()):
        assert b"writer1" not in path.read_bytes().lower()
        assert rows[0][0].encode() not in path.read_bytes()
    fed.set_policy(unit="message")
    with pytest.raises(UpstanderError, match="booked by author"):
        fed.open("site-01", ROWS)


def test_a_run_without_noise_makes_epsilon_null_for_good(federation, make_plan):
    fed = federation(HEADS_ONLY, "privacy.mode=off")
    with fed.site(ROWS) as ask:
        assert spend(ask, fed.plan) == 40
        spend(ask, make_plan(HEADS_ONLY))
    assert fed.privacy()["epsilon"] is None
    assert {event["noise_multiplier"] for event in fed.privacy()["events"]} == {0}


def test_held_out_messages_are_scored_and_never_trained_on(federation):
    fed, rows = federation(HEADS_ONLY, "privacy.mode=off", "evaluation.holdout=0.3"), messages(100)
    whole = edited(fed.plan, evaluation={"holdout": 0})
    with fed.site(rows) as ask:
        size, ledger = ask(Ask.JOIN).sum(), ask.app.responder.site.ledger
        held = [row for row in rows if ledger.position(fed.plan.digest, row[0]) < 0.3]
        assert size == 100 - len(held)
        assert held != [row for row in rows if open_position(row[0]) < 0.3]
        with fed.site([r for r in rows if r not in held], "site-02") as rest:
            assert ask(Ask.TRAIN) == pytest.approx(rest(Ask.TRAIN, whole), abs=1e-7)
        assert ask(Ask.SCORE, round=1).sum() == len(held) > 0
        assert ask(Ask.SCORE, round=2) is Reason.BUDGET_SPENT


def test_held_out_scores_are_noised_as_booked(federation):
    fed = federation("evaluation.holdout=0.3", "evaluation.releases=100")
    with fed.site([]) as ask:
        counts = [ask(Ask.SCORE, round=number) for number in range(100)]
    (event,) = fed.privacy()["events"]
    assert (event["steps"], event["sample_rate"]) == (100, 1)
    assert np.std(counts) == pytest.approx(event["noise_multiplier"], rel=0.25)
    assert fed.privacy()["epsilon"] <= 1


def test_a_crash_while_counting_does_not_use_up_the_runs_only_count(federation, monkeypatch):
    fed = federation()
    with fed.site(ROWS) as ask, monkeypatch.context() as patch:
        patch.setattr(SiteParticipant, "_by_label", None)
        assert ask(Ask.JOIN) is Reason.FAILED
    with fed.site(ROWS) as ask:
        assert ask(Ask.JOIN).shape == (2,)


@pytest.mark.parametrize("ask", [Ask.SCORE, Ask.TRAIN, Ask.SELECT, Ask.JOIN, Ask.CENTRE])
def test_a_request_that_books_nothing_reads_no_message(federation, monkeypatch, ask):
    fed = federation("evaluation.holdout=0.3", "federation.rounds=1")
    with fed.site(ROWS) as site:
        site(Ask.TRAIN, round=1), site(Ask.SCORE, round=1), site(Ask.CENTRE)
    monkeypatch.setattr(SiteParticipant, "_prepare", lambda _: 1 / 0)
    monkeypatch.setattr(Ledger, "tag", None)
    before = fed.privacy()["events"]
    with fed.site(ROWS) as site:
        assert site(ask, round=2) is not Reason.FAILED
    assert fed.privacy()["events"] == before


def test_exact_feature_scores_are_booked_against_the_rows_that_they_came_from(federation):
    fed = federation("privacy.mode=off", "model.head=gbls", "federation.max_update_bytes=9000000")
    with fed.site(ROWS[:20]) as ask:
        ask(Ask.JOIN)
    with fed.site(ROWS) as ask:
        ask(Ask.SELECT)
        ledger = ask.app.responder.site.ledger
    (events,) = ledger.history(ledger.cohorts_by_unit()[ledger.tag(ROWS[-1][0])]).values()
    assert [event.noise_multiplier for event in events] == [0]
