from upstander_server.monitoring.state import listed, ranges
from upstander_server.rounds.activity import Activity
from upstander_server.rounds.notes import Notes


def test_long_lists_of_sites_and_rounds_stay_short_and_lose_no_count():
    assert listed([f"s{n:04}" for n in range(5000)]).endswith("s0008 and 4,991 others")
    assert ranges([7, 2, 5, 6]) == "rounds 2, 5 to 7"
    assert ranges(range(1, 100, 2)) == "rounds 1, 3, 5, 7, 9, 11, 13, 15 and 42 more"


def test_an_absence_is_noted_only_if_a_round_began_during_it():
    activity = Activity(Notes(run="a"), {1: "school"})
    for left, returned in ((2, 2), (3, 6)):
        activity.round = left
        activity.left(1)
        activity.round = returned
        activity.returned(1)
    (absence,) = activity.notes.sites["school"].absences
    assert (absence.left, absence.returned) == (3, 6)


def test_an_answer_holds_the_run_up_only_once_it_is_slower_than_usual():
    activity = Activity(Notes(run="a"), {1: "school", 2: "forum"})
    with activity.waiting("update", usual=1000) as awaiting:
        awaiting([1, 2])
        assert activity.notes.wait is None
    with activity.waiting("update") as awaiting:
        awaiting([1, 2])
        activity.heard(2)
        assert activity.notes.wait.sites == ("school",)
    assert activity.notes.wait is None
