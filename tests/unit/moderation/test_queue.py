"""The stored queue, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.moderating import Team
from upstander_moderation import limits
from upstander_moderation.queue import patterns
from upstander_moderation.queue.claims import claim, hold
from upstander_moderation.queue.decisions import ConflictError, Decided
from upstander_moderation.queue.listing import Filter, listing
from upstander_moderation.queue.retention import DAY
from upstander_moderation.queue.summary import Outcome, summary
from upstander_moderation.store import tables
from upstander_moderation.store.options import choose


def test_danger_comes_first_then_repeated_abuse_then_harm(team):
    mild, harsh = team.send("mild", 0.3), team.send("harsh", 0.99, target="dee")
    aimed = [
        team.send("one", 0.6, author="al", target="@Cy", written=0),
        team.send("two @CY, @dee", 0.7, author="Bo", written=3 * DAY),
    ]
    team.send("hello @cy", 0.1, author="al")
    own = team.send("I am useless @cy", 0.5, author="cy")
    assert team.listed() == [harsh, *aimed[::-1], own, mild]
    aimed.append(team.send("@everyone look at @cy.", 0.8, author="AL", written=DAY))
    threat = team.send("threat", 0.4, {"threat": 0.6})
    help_needed = team.send("self-harm", 0.1, {"self_harm": 0.9})
    assert team.listed() == [help_needed, threat, *aimed[::-1], harsh, own, mild]
    assert team.listed(reason="danger") == [help_needed, threat]
    assert team.listed(reason="repeated") == team.listed(target="@CY") == aimed[::-1]
    assert team.item(help_needed).suggested == "none"
    (found,) = team.ask(patterns.most_targeted, 10)
    assert (found.target, found.messages, found.authors, found.open) == ("cy", 3, 2, 3)
    assert (found.first[:10], found.last[:10]) == ("1970-01-01", "1970-01-04")
    assert [(by.author, by.messages) for by in found.by] == [("al", 2), ("bo", 1)]

    team.ann.decide(aimed[2], "rude")
    assert team.listed(reason="repeated") == aimed[1::-1]
    for clearing in ("none", None):
        team.ann.decide(aimed[0], clearing)
        assert team.listed(reason="repeated") == team.ask(patterns.most_targeted, 10) == []
        team.ann.undo(aimed[0])
        assert team.listed(reason="repeated") == aimed[1::-1]


@pytest.mark.parametrize("many", [1, 100], ids=["wide filters", "narrow filters"])
def test_filters_combine_and_a_search_is_only_ever_words(team, monkeypatch, many):
    monkeypatch.setattr("upstander_moderation.queue.listing._MANY", many)
    one = team.send("You are a LOSER, truly", 0.7, author="al", thread="maths")
    two = team.send("what a loser\0 or not", 0.8, author="bo", thread="maths")
    three = team.send("100% école", 0.9, author="al")
    assert team.listed(q="loser") == team.listed(thread="maths") == [two, one]
    assert team.listed(q="truly loser") == team.listed(author="AL", thread="maths") == [one]
    assert team.listed(q="ÉCOLE", label="Rude") == [three]
    assert team.listed(q='loser OR "not') == team.listed(q="\0not*") == [two]
    for nothing in ("%", '"', "lose", "text: loser", "'; --"):
        assert team.listed(q=nothing) == []
    for text, *words in (("loser🤡 🔫", "🔫", "🤡"), ("你是白痴吗", "白痴"), ("ugly/fat", "fat")):
        team.ann.decide(other := team.send(text), None)
        assert all(team.listed(q=word, status="dismissed") == [other] for word in words)
    assert len(team.listed(q="loser", status="any")) == 3 and not team.listed(
        q="痴白", status="any"
    )
    team.ann.decide(one, "gender")
    assert team.listed(q="loser") == [two] and team.listed(label="gender") == []
    assert team.listed(q="loser", status="decided", label="gender") == [one]
    monkeypatch.setattr(limits, "COUNTED_MATCHES", 1)
    capped, second = team.ask(listing, Filter(label="rude"), 1), team.ask(listing, Filter(), 1, 1)
    assert (capped.total, capped.exact, capped.items[0].id) == (1, False, three)
    assert (second.total, second.exact, second.items[0].id) == (2, True, two)


def test_racing_processes_make_one_item_and_one_decision(team):
    teams = [Team(team.feedback.folder) for _ in range(3)]

    def decide(team):
        try:
            return team.ann.decide(item, "rude").status
        except ConflictError as conflict:
            return str(conflict)[:22]

    with ThreadPoolExecutor(len(teams)) as pool:
        (item,) = set(pool.map(lambda team: team.send("twice", external_id="7"), teams))
        assert sorted(pool.map(decide, teams)) == ["ann decided it as rude"] * 2 + ["decided"]
    assert teams[0].send("twice", external_id="7") == item
    assert teams[0].corrections() == [("twice", "rude")]
    assert teams[0].send("twice") != teams[0].send("twice")


def test_only_its_owner_undoes_a_decision_and_all_of_it_is_recorded(team):
    item = team.send("an insult")
    team.ann.decide(item, "rude", "first")
    for late in (lambda: team.bob.decide(item, "none"), lambda: team.bob.undo(item)):
        with pytest.raises(ConflictError, match="ann decided it as rude at 20") as conflict:
            late()
        assert conflict.value.item.label == "rude"
    with pytest.raises(ConflictError):
        team.ann.undo(item, "from another page")
    team.ann.undo(item, "first")
    assert team.ann.decide(item, "rude", "first").status == "open"
    with pytest.raises(ConflictError, match="nothing to undo"):
        team.ann.undo(item)
    history = team.bob.decide(item, None).history
    assert [(a.kind, a.label, a.moderator) for a in history] == [
        ("decided", "rude", "ann"),
        ("undone", None, "ann"),
        ("dismissed", None, "bob"),
    ]
    assert (team.listed(status="dismissed"), team.listed(), team.corrections()) == ([item], [], [])


def test_an_undo_takes_back_its_own_correction_and_no_other(team):
    lower, upper, again = team.send("loser"), team.send("LOSER"), team.send("loser")
    team.feedback.add("loser", ["none"])
    team.ann.decide(lower, "rude")
    team.ann.decide(upper, "gender")
    team.ann.decide(again, "gender")
    team.ann.undo(lower)
    assert team.corrections() == [("loser", "gender"), ("LOSER", "gender")]
    team.ann.undo(again)
    assert team.corrections() == [("LOSER", "gender"), ("loser", "none")]
    team.ann.decide(lower, "rude")
    team.store.delete(next(iter(team.store)).id)
    team.ann.undo(lower)
    assert team.corrections() == [("LOSER", "gender")]


def test_no_two_seats_hold_one_item_and_a_short_queue_is_shared(team, monkeypatch):
    def claimed(name, *keep, count=10, **wanted):
        return [i.id for i in claim(team.database, name, "", Filter(**wanted), count, keep).items]

    items = [team.send(f"insult {n}", 0.9 - n / 100) for n in range(6)]
    assert claimed("ann") == items
    assert claim(team.database, "bob", "", Filter(), 10).others == {"ann": 6}
    assert claimed("ann", items[4]) == [items[4], *items[:2]]
    assert claimed("bob", items[4]) == [items[2], items[3], items[5]]
    assert claimed("cy", q="insult") == claimed("bob", count=0) == []
    assert len(claimed("cy", q="insult")) == 3
    monkeypatch.setattr(limits, "HOLD_SECONDS", -1)
    claimed("ann"), claimed("cy")
    assert claimed("bob") == items


def test_a_hold_only_warns(team):
    item = team.send("an insult")
    hold(team.database, "ann", "a page", item)
    hold(team.database, "bob", "a page", item)
    assert team.item(item).held_by == "ann"
    assert team.ask(listing, Filter(), 1, 0, "ann:a page").items[0].held_by is None
    assert team.bob.decide(item, "rude").held_by is None


def test_the_sample_is_apart_from_the_queue_and_shows_misses(team):
    with team.database.write() as connection:
        choose(connection, sample=1)
    assert {team.send(f"fine {n}", n / 100) for n in range(3)} == {None}
    flagged = [team.send("a"), team.send("b"), team.send("c"), team.send("d", 0.9, {"threat": 1})]
    sample = team.listed(status="sample")
    assert sample == sorted(sample) and len(sample) == 3
    labels = ("rude", "none", "rude", "gender", "none")
    for item, label in zip(sample[:2] + flagged[:3], labels, strict=True):
        team.ann.decide(item, label)
    found = team.ask(summary)
    assert (found.backlog.open, found.backlog.danger, found.backlog.sample) == (1, 1, 1)
    assert found.outcomes["flag"] == Outcome(decided=3, harmful=2, overruled=2)
    assert found.outcomes["sample"] == Outcome(decided=2, harmful=1, overruled=1)
    assert team.listed(status="any", outcome="missed") == sample[:1]
    assert team.listed(status="decided", outcome="overruled") == [*flagged[1:3], sample[0]]
    assert len(team.listed(status="any")) == 7
    assert team.ann.undo(sample[0]).status == "sample"


def test_many_items_take_one_decision_and_one_undo_and_a_lead_may_reopen_them(team):
    first, *rest = (team.send(f"insult {n % 2}") for n in range(4))
    team.bob.decide(first, "none")
    for _ in range(2):
        assert team.ann.decide_many([first, *rest, 10**9], "rude", "once") == Decided(
            3, [first, 10**9]
        )
    assert team.corrections() == [("insult 1", "rude"), ("insult 0", "rude")]
    with pytest.raises(ConflictError):
        team.bob.decide_many(rest, "none")
    team.lee.undo(rest[1])
    assert (team.listed(), team.corrections()) == (rest, [("insult 0", "none")])
    (entry,) = team.ask(lambda connection: connection.execute(tables.audit.select()).all())
    assert entry[2:] == ("lee", "reopened", f"item {rest[1]} and 2 more, after ann")
