"""What is kept, what cases hold, and what an erasure or a restore does."""

import random
import shutil
import time

import pytest

from tests.moderating import Team
from upstander import UpstanderError
from upstander_client.site.erasures import Erasures
from upstander_moderation.feedback import Feedback
from upstander_moderation.queue import cases, patterns, retention, threads, webhook
from upstander_moderation.queue.erasure import Erased
from upstander_moderation.queue.items import MissingError
from upstander_moderation.queue.retention import DAY
from upstander_moderation.queue.sent import Sent
from upstander_moderation.store.accounts import Accounts
from upstander_moderation.store.marks import writer_of
from upstander_moderation.store.moving import relocate


def test_context_is_kept_only_while_its_item_is_open(team):
    for second in (*range(7), 9):
        team.send(str(second), 0.01, thread="t", written=second)
    team.send("elsewhere", 0.01, thread="other", written=6)
    team.send("in no thread", 0.01)
    item = team.send("abuse", thread="t", written=7)
    team.send("8", 0.01, thread="t", written=8)
    assert (team.expire(days=0), team.expire(days=0.1), team.expire(days=2)) == (0, 2, 1)
    thread = team.ask(threads.thread_around, item)
    assert ["".join(line.text for line in side) for side in vars(thread).values()] == [
        "23456",
        "89",
    ]
    team.ann.decide(item, "rude")
    team.expire(days=0)
    assert team.stored() == {"abuse", *"5689"}, "the next item would be shown with these"
    team.expire(days=2)
    assert team.stored() == {"abuse"}


def test_the_platform_hears_what_expires_and_undecided_danger_never_does(team):
    items = [team.send(f"quokka {n}", target="cy", external_id=str(n)) for n in range(3)]
    threat = team.send("a threat", 0.9, {"threat": 1})
    team.ann.decide(decided := team.send("a label", 0.9, {"threat": 1}), "rude")
    team.send("to check", 0.01, public=0.9)
    webhook.set_address(team.database, "http://127.0.0.1:9/")
    assert (team.expire(days=6), team.expire(days=29), team.expire(days=31)) == (0, 1, 4)
    assert team.listed(status="any") == [threat] and not team.ask(patterns.most_targeted, 10)
    assert team.reports() == [("item.expired", str(n)) for n in range(3)]
    assert team.corrections() == [("a label", "rude")]
    with pytest.raises(MissingError):
        team.ann.decide(items[0], "rude")
    assert team.send("new") > decided
    assert not any(b"quokka" in path.read_bytes() for path in team.feedback.folder.iterdir())


@pytest.mark.parametrize(
    ("days", "expired"),
    [
        ((365, 365.1, 0.2, 6, 12, 18, 24, 29, 31), 8),
        ((365, 370, 375, 380, 385, 390, 394, 396), 7),
        ((20, 40, 60), 2),
    ],
    ids=["the clock comes back", "it stays", "the service is seldom run"],
)
def test_one_jump_of_the_clock_deletes_nothing_and_time_still_passes(
    tmp_path, monkeypatch, days, expired
):
    team, start = Team(tmp_path), time.time()
    team.send("an insult")
    gone = []
    for day in days:
        monkeypatch.setattr(time, "time", lambda day=day: start + day * DAY)
        gone.append(team.feedback.expire())
    assert gone.index(1) == expired


def test_needs_help_opens_a_case_that_gathers_and_keeps_and_trains_nothing(team):
    earlier = team.send("abuse before", author="al", target="cy")
    team.send("context", 0.01, thread="t", written=0)
    cry = team.send("I took pills", 0.1, {"at_risk": 0.9}, 0.9, author="cy", thread="t", written=1)
    unrelated = team.send("abuse of another", target="dee")
    number = team.ann.decide(cry, "needs_help").case
    later = team.send("abuse after", author="al", target="cy")
    assert team.bob.escalate(later, "See this too.").status == "escalated"
    assert team.listed() == [earlier, unrelated] and not team.corrections()
    assert team.expire(days=99) == 1
    case = team.ask(cases.load_case, number)
    assert (case.subject, {item.id for item in case.items}) == ("cy", {earlier, cry, later})
    assert [note.text for note in case.notes] == ["Needs help.", "See this too."]
    assert "context" in team.stored()
    retention.close_case(team.database, number, "lee")
    assert team.listed() == [earlier, later] and not team.ask(cases.summaries)
    assert team.expire(days=99) == 4


def test_an_escalation_is_undone_with_its_case_or_decided_by_a_lead(team):
    item = team.send("abuse")
    for _ in range(2):
        team.ann.escalate(item, "A note.", "once")
    assert (team.ann.undo(item).status, team.ask(cases.summaries)) == ("open", [])
    team.ann.escalate(item, "Another.")
    assert team.lee.decide(item, "rude").case
    team.bob.escalate(item, "After the decision.")
    assert team.bob.undo(item).status == "decided"
    assert [note.text for note in team.ask(cases.summaries)[0].notes] == ["Another."]


def test_an_erasure_names_the_cases_that_hold_a_person_and_leaves_them_to_a_lead(team):
    held = [team.send(f"abuse {name}", author=name, target="cy") for name in ("al", "bo")]
    team.send("other", author="al")
    team.ann.decide(held[0], "rude")
    case = team.ann.escalate(held[0], "A note.").case
    assert team.feedback.erase("al") == Erased(1, 1, [case])
    assert team.feedback.erase("bo", cases=True) == Erased(1, 0)
    assert team.stored() == {"abuse al"}
    retention.close_case(team.database, case, "lee")
    assert team.stored() == set()


def test_an_erasure_takes_one_person_by_their_id_or_any_name(team):
    for key in ("north", "south"):
        team.ann.decide(team.send(f"{key} abuse", author="alex", source=key), "rude")
    team.send("renamed", author="u1", author_name="José", names=("pepe_%",), source="north")
    team.send("an impostor", author="u2", author_name="u1", names=("José",), source="north")
    for name, candidates in (("Alex", "north, south"), ("JOSÉ", "u1, u2")):
        with pytest.raises(UpstanderError, match=candidates):
            team.feedback.erase(name)
    assert team.feedback.accounts("pepe_%") == team.feedback.accounts("u1") == {"u1"}
    assert team.feedback.accounts("pepe__") == set()
    assert team.feedback.erase("alex", source="North") == Erased(1, 1)
    assert team.feedback.erase("pepe_%") == Erased(1, 0)
    assert team.stored() == {"south abuse", "an impostor"}
    assert team.corrections() == [("south abuse", "rude")]


def test_an_erased_author_leaves_no_byte_and_others_lose_nothing(team):
    generator, batch = random.Random(0), []
    for n in range(90):
        author, word = ("Zebedee", "quokka") if n % 3 == 0 else ("al", "other")
        text = f"{word} {n} " + f"{word} " * generator.choice((1, 20, 900))
        batch.append(Sent(text, author=author, target="cy", thread="t"))
    team.ann.decide_many(generator.sample(team.send_all(batch), 12), "rude")
    for text in ("quokka, at first", "kindly"):
        team.send(text, 0.01, author="zebedee", thread="t", external_id="edited")
    team.feedback.add("quokka, directly", ["rude"], "@ZEBEDEE")
    theirs = sum("quokka" in text for text, _ in team.corrections())
    assert team.feedback.erase("zebedee", dry_run=True) == Erased(31, theirs)
    assert team.feedback.erase("zebedee") == Erased(31, theirs)
    assert len(team.listed(status="any")) == team.ask(patterns.most_targeted, 10)[0].messages == 60
    assert len(team.corrections()) == 13 - theirs and team.listed(q="quokka") == []
    for path in team.feedback.folder.iterdir():
        assert not any(word in path.read_bytes().lower() for word in (b"uokka", b"zebedee"))


def test_messages_are_erased_by_their_text_too(team):
    team.ann.decide(team.send("You LOSER @al"), "rude")
    kept, covers = team.send("you winner"), Erasures().adding("messages", ["you loser @bo"]).covers
    assert team.feedback.erase(also=covers) == Erased(1, 1)
    assert (team.listed(), team.corrections()) == ([kept], [])


def test_an_authors_mark_is_useless_without_the_folders_key(tmp_path):
    Feedback(tmp_path).add("abuse", ["rude"], "Al")
    assert [c.writer for c in Feedback(tmp_path).store] == [writer_of("al")]
    assert writer_of("al").encode() not in (tmp_path / "feedback.sqlite").read_bytes()
    (tmp_path / "feedback.key").unlink()
    assert Feedback(tmp_path).erase("al") == Erased(0, 0, unchecked=1)


def test_a_backup_is_merged_into_a_new_queue_and_never_into_its_own(folder, tmp_path_factory):
    old = Team(lost := tmp_path_factory.mktemp("lost"))
    key = Accounts(old.database).add_key("forum")
    items = [old.send(f"old {n}", author="al", target="cy", external_id=str(n)) for n in range(3)]
    old.ann.decide(items[0], "rude")
    old.ann.escalate(items[1], "A note.")
    backup = shutil.copytree(lost, tmp_path_factory.mktemp("backup") / "copy")
    old.feedback.erase("al")
    relocate(lost, f"sqlite:///{lost / 'moved.sqlite'}")
    assert not Feedback(lost).restore_from(backup)

    team = Team(folder)
    team.ann.decide(team.send("new", author="bo", target="cy", external_id="0"), "gender")
    assert [team.feedback.restore_from(backup) for _ in range(2)] == [True, False]
    assert Accounts(team.database).holder(key) and len(team.listed(status="any")) == 4
    assert team.ask(patterns.most_targeted, 9)[0].messages == 4
    assert team.ask(cases.summaries)[0].notes[0].item == team.listed(status="escalated")[0]
    team.ann.undo(*team.listed(q="old", status="decided"))
    assert team.corrections() == [("new", "gender")] and team.send("newest") == 5
