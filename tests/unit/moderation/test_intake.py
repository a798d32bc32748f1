"""What gets into the queue, on SQLite and on PostgreSQL."""

import random

import pytest

from tests.moderating import LABELS, Team, verdict
from upstander_moderation.queue import alerts, intake, patterns, retention, threads, webhook
from upstander_moderation.queue.listing import Filter, listing
from upstander_moderation.queue.sent import Sent, identity_of
from upstander_moderation.queue.summary import summary
from upstander_moderation.queue.workload import DAY, unseen_share
from upstander_moderation.scoring.scored import Scored, with_second_reading
from upstander_moderation.store.options import choose

AT_RISK = {"self_harm": 0.9}


def test_ids_people_and_threads_belong_to_their_key(team):
    people = {"author": "alex", "target": "sam", "thread": "year-9"}
    north, south = (
        [team.send(f"{key} {n}", external_id=str(n), source=key, **people) for n in range(count)]
        for key, count in (("north", 3), ("south", 2))
    )
    assert len({*north, *south}) == 5 and team.item(south[0]).source == "south"
    assert [(p.source, p.messages) for p in team.ask(patterns.most_targeted, 9)] == [("north", 3)]
    assert [line.text for line in team.ask(threads.thread_around, south[0]).after] == ["south 1"]
    assert team.listed(target="sam", source="south") == south


def test_an_edit_is_scored_again_keeps_what_it_said_and_counts_once(team):
    post = {"external_id": "7", "target": "cy"}
    others = [team.send("other", target="cy") for _ in range(2)]
    item = team.send("gg noob", 0.3, **post)
    assert team.send("a threat", 0.9, {"threat": 0.9}, **post) == item
    assert team.send("hello", 0.01, **post) == team.send("hello", 0.01, **post) == item
    found = team.item(item)
    assert (found.text, found.judged.message, found.reason) == ("hello", "a threat", "danger")
    assert [edit.text for edit in found.edits] == ["gg noob", "a threat"]
    assert (found.dangers, found.pattern.messages) == (["threat"], 3)
    assert team.listed(q="noob") == [item]
    team.ann.decide(item, "rude")
    assert team.corrections() == [("a threat", "rude")]
    assert team.send("hello again", 0.01, **post) is None and team.listed() == others
    assert team.send("worse", **post) == item
    assert (team.item(item).status, team.item(item).history[-1].kind) == ("open", "edited")


def test_an_allowed_post_is_queued_once_it_is_edited_or_reported(team):
    for post in "12":
        assert team.send("hello", 0.01, external_id=post, thread="t") is None
    edited = team.send("abuse", external_id="1", thread="t")
    reported = team.send("hello", 0.01, external_id="2", thread="t", reported=True)
    assert team.listed() == [reported, edited] and team.item(reported).suggested == "rude"
    team.ann.decide(reported, "none")
    assert team.send("hello", 0.01, external_id="2", reported=True) == reported
    team.ann.decide(edited, "none")
    assert team.listed() == []
    team.send("abuse", external_id="1", reported=True)
    assert team.listed(reason="reported") == [edited]


def test_an_authors_run_is_read_as_one_and_each_of_its_posts_is_reported(team):
    webhook.set_address(team.database, "http://127.0.0.1:9/")

    def say(text, second, author="al", joined=0):
        post = {"external_id": text, "thread": "t", "author": author, "written": second}
        return team.send(text, 0.01, joined=joined, **post)

    said = [say("long ago", 0), say("you", 900), say("what?", 901, "cy"), say("are a", 902)]
    item = say("waste", 903, joined=0.9)
    assert said == [None] * 4 and say("of space", 904, joined=0.9) == item
    assert (team.item(item).judged.message, team.item(item).suggested) == (
        "you are a waste of space",
        "rude",
    )
    assert say("you", 900) == item
    team.ann.decide(item, "rude")
    assert team.corrections() == [("you are a waste of space", "rude")]
    assert {post for _, post in team.reports()} == {"you", "are a", "waste", "of space"}
    assert say("bye", 905, joined=0.9) is None


def test_replies_to_someone_at_risk_are_queued_with_them(team):
    def say(text, second, **sent):
        return team.send(text, 0.01, written=second, **sent)

    insult = team.send("an insult", 0.99)
    cry = team.send("I want to die", 0.1, AT_RISK, author="cy", thread="t", written=0)
    replies = [say("yes do it", 9, author="al", thread="t"), say("@cy go on", 10, author="bo")]
    assert say("mine", 11, author="cy", thread="t") is say("elsewhere", 12, thread="u") is None
    assert say("next day", 90_000, author="al", thread="t") is None
    assert team.listed() == [cry, *replies, insult] and team.item(replies[0]).reply_to == cry
    assert [line.text for line in team.item(cry).replies] == ["yes do it", "@cy go on"]


@pytest.mark.parametrize("first", [0.1, 0.3], ids=["all allowed", "one queued"])
def test_a_pile_on_is_one_item_and_a_pattern(team, first):
    for n in range(12):
        team.send("happy birthday", 0.001, author=f"friend {n}", target="dee")
        team.send("again", 0.1, author="one person", target="eli")
        team.send(f"mild {n}", 0.1 if n else first, author=f"person {n}", target="cy")
    (item,) = team.listed()
    assert (team.item(item).cause, len(team.item(item).parts)) == ("pile-on", 11)
    team.ann.decide(item, "rude")
    team.expire(days=2)
    (found,) = team.ask(patterns.most_targeted, 9)
    assert (found.target, found.messages, found.authors) == ("cy", 12, 12)
    team.ann.undo(item)
    team.ann.decide(item, "none")
    assert team.ask(patterns.most_targeted, 9) == []


def test_a_raid_is_one_group_one_alert_and_below_danger_to_anyone_else(team):
    alerts.add(team.database, "json://127.0.0.1:9")
    lone = team.send("a threat", 0.5, {"threat": 0.5}, target="dee")
    batch = [Sent(f"insult {n}", author=f"raider {n % 7}", target="cy") for n in range(30)]
    raid = team.send_all(batch[:15], 0.99, threat=0.99) + team.send_all(batch[15:])
    assert team.listed() == [lone, *raid] and team.ask(summary).alerts.waiting == 2
    _, shown = team.ask(listing, Filter(grouped=True), 99).items
    assert (shown.group.size, shown.group.authors, shown.group.dangers) == (30, 7, 15)
    unseen = team.send("one more", target="cy")
    assert team.ann.decide_many([shown.id], "rude", through=shown.group.last).decided == 30
    assert team.listed() == [lone, unseen]
    team.ann.undo(raid[-1])
    assert team.listed(group=shown.group.id) == [*raid, unseen] and not team.corrections()


def test_a_deleted_post_stays_as_evidence_and_its_danger_stays_in_the_queue(team):
    insult = team.send("an insult", external_id="1", source="north")
    threat = team.send("a threat", 0.9, {"threat": 1}, external_id="2", source="north")
    team.send("allowed", 0.01, external_id="3", source="north", thread="t")
    assert not retention.withdraw_post(team.database, "south", identity_of("1"))
    assert all(retention.withdraw_post(team.database, "north", identity_of(n)) for n in "123")
    assert (team.listed(), team.stored()) == ([threat], {"an insult", "a threat"})
    assert team.item(threat).deleted and team.item(insult).history[0].kind == "deleted"


def test_another_language_is_counted_or_read_in_the_models_own_labels(tmp_path):
    team, unread = Team(tmp_path), verdict(0.1, in_language=False)
    intake.take(team.database, [Sent("hola")], [Scored(unread)], ["none"])
    assert team.ask(summary).backlog.unread == 1
    assert not Scored(with_second_reading(unread, verdict(0.2), ["none"])).unread
    second = verdict(0.9, threat=0.8)
    second.scores.clear()
    read = with_second_reading(unread, second, ["none"])
    assert (read.action, read.label, read.dangers) == ("flag", "rude", {"threat": 0.8})
    assert read.scores == pytest.approx({"none": 0.1, "rude": 0.54, "gender": 0.36})


def limit(team, per_day):
    with team.database.write() as connection:
        choose(connection, per_day=per_day)


def test_cleared_words_are_not_queued_again_unless_they_are_danger_or_reported(team):
    team.ann.decide(item := team.send("gg noob", author="al"), "none")
    said = {"author": "bo", "thread": "t"}
    assert team.send("GG  noob", **said) is team.send("well played", 0, joined=1, **said) is None
    assert team.send("gg noob", reported=True) and team.send("gg noob", 0.9, {"threat": 0.9})
    assert team.send("gg noob", public=0.9) is None and len(team.listed(status="sample")) == 1
    team.ann.undo(item)
    assert team.send("gg noob")


@pytest.mark.parametrize("days", [0, 3], ids=["all at once", "over three days"])
def test_about_so_many_items_arrive_in_a_day_and_they_are_the_worst(team, days):
    dice, count = random.Random(0), 300 * (days or 1)
    limit(team, 30)
    batch = [Sent(f"text {n}", written=1e9 + n * days * DAY / count) for n in range(count)]
    scores = [Scored(verdict(dice.uniform(0.25, 1))) for _ in batch]
    taken = intake.take(team.database, batch, scores, ["none"])
    for start in range(0, count, 300):
        day = [scores[n].verdict.harm for n in range(start, start + 300) if taken[n].item]
        assert 22 <= len(day) <= 38 and sum(day) / len(day) > (0.9 if days else 0.7)
    late = {"written": batch[-1].written}
    assert team.send("mild", 0.25, **late) is None
    assert team.send("mild", 0.25, reported=True, **late) and team.send("o", 0, AT_RISK, **late)


def test_what_a_limit_leaves_unseen_goes_by_the_harm_that_missed_the_queue():
    harms = [0.999] * 4 + [0.001] * 76
    assert unseen_share(harms, [True] + [False] * 79) == pytest.approx(0.75, abs=0.02)
    assert unseen_share(harms, [True] * 4 + [False] * 76) < 0.02


def test_what_enters_a_run_is_the_same_whatever_the_sites_own_model_says(tmp_path):
    """Two sites get one stream, with edits, and their own models differ at random. One has a
    limit, and has cleared some of the words. Moderators agree with each suggestion, which is the
    most that a model could steer them.
    """

    def trained(seed):
        team, stream, own = Team(tmp_path / str(seed), 0.2), random.Random(0), random.Random(seed)
        limit(team, 5 * (seed - 1))
        for n in range(0, 12 * (seed - 1), 2):
            team.ann.decide(team.send(f"text {n}", reported=True), "none")
        for n in range(40):
            people = {"author": str(stream.randrange(9)), "target": "cy", "thread": "t"}
            public, harm = stream.choice((0.01, 0.01, 0.9)), own.choice((0.01, 0.1, 0.9))
            dangers, joined = AT_RISK if own.random() < 0.03 else None, own.random()
            team.send(f"text {n}", harm, dangers, public, joined, external_id=str(n % 32), **people)
        items = team.ask(listing, Filter(status="any"), 99).items
        for item in (item for item in items if item.status != "decided"):
            harmful = own.choice(("rude", "gender"))
            team.ann.decide(item.id, "none" if item.suggested == "none" else harmful)
        return sorted(
            (c.text, c.labels) for c in team.store.for_training(LABELS)
        ), team.corrections()

    (first, taught), (second, taught_too) = trained(1), trained(2)
    assert first == second and taught != taught_too and 10 < len(first) < 30
    assert {labels for _, labels in first} == {("none",), ("gender", "rude")}


def test_a_decision_that_may_not_enter_a_run_hides_none_that_may(team):
    team.feedback.add("loser", ["rude", "gender"])
    team.ann.decide(team.send("loser", public=0.01), "none")
    team.ann.decide(team.send("reported", 0.01, public=0.01, reported=True), "rude")
    assert team.corrections() == [("reported", "rude"), ("loser", "none")]
    assert [(c.text, c.labels) for c in team.store.for_training()] == [
        ("loser", ("gender", "rude"))
    ]


def test_a_run_reads_a_decision_by_the_sites_own_labels_whichever_model_answered(team):
    for label in ("rude", "harmful", "none"):
        team.ann.decide(team.send(label, public=0.9), label)
    team.feedback.add("direct", ["rude"])
    found = {c.text: c.labels for c in team.store.for_training(("normal", "rude", "gender"))}
    both = ("gender", "rude")
    assert found == {"rude": both, "harmful": both, "none": ("normal",), "direct": ("rude",)}
    assert {c.labels for c in team.store.for_training(("ok", "rude")) if c.text == "rude"} == {
        ("rude",)
    }


def test_a_run_of_messages_never_trains_as_one(team):
    def say(text, **more):
        return team.send(text, 0.01, public=0.9, author="al", thread="t", external_id=text, **more)

    say("nobody likes")
    item = say("you", joined=0.9)
    assert say("you", reported=True) == item
    team.ann.decide(item, "rude")
    assert [correction.text for correction in team.store.for_training()] == ["you"]
