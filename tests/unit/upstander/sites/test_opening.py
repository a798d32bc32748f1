"""Which rows and decisions a site's client gets."""

import json
from dataclasses import replace

import pytest

from tests.harness import Asker, edited
from tests.moderating import Team
from tests.tiny import messages, write_rows
from upstander.sites.moderation import feedback_of
from upstander.sites.opening import open_for_fitting, open_for_run
from upstander_client.privacy.budget import Budget
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_common.errors import UpstanderError
from upstander_common.wire.messages import Ask
from upstander_detector.files.reading import Reading

EXACT = ("model.labels=none,rude,gender", "privacy.mode=off")


def labels(site):
    with site:
        return {example.text: set(example.labels) for example in site.data.examples}


def test_a_run_gets_label_sets_and_no_decision_that_the_sites_own_model_brought(federation):
    folder = federation(*EXACT).out / "site-01"
    team = Team(folder)
    team.feedback.add("either kind", ["rude", "gender"])
    team.feedback.add("the file is more exact", ["gender", "rude"])
    team.feedback.add("partly unknown", ["rude", "spam"])
    team.ann.decide(team.send("only our model saw it", public=0.01), "rude")
    data = write_rows(folder / "rows.csv", [("the file is more exact", "rude")])
    expected = {
        "either kind": {"rude", "gender"},
        "the file is more exact": {"rude"},
        "partly unknown": {"rude"},
    }
    assert labels(open_for_run(folder, data)) == expected
    assert labels(open_for_run(folder, None)).keys() == expected.keys()
    site = open_for_fitting(folder, data)
    assert labels(site) == expected | {"only our model saw it": {"rude"}}
    with pytest.raises(ValueError, match="may not enter a run"):
        Responder(site)


def test_a_bad_row_is_skipped_and_only_the_operator_hears_of_it(federation, caplog):
    fed, rows = federation(*EXACT), messages(10)
    bad = [("buy now", "spam"), ("one", "cell", "too many"), ("odd", f"[0x{'f' * 5000}]")]
    with fed.site(rows[:5] + bad + rows[5:]) as ask, fed.site(rows, "site-02") as clean:
        assert (ask(Ask.TRAIN) == clean(Ask.TRAIN)).all()
    assert "labelled 'spam' (1)" in caplog.text
    assert "2 malformed rows: row 8" in caplog.text


def test_a_file_with_none_of_the_labels_is_refused_only_before_the_first_run(federation):
    fed = federation(*EXACT)
    with pytest.raises(UpstanderError, match="no label 'spam'"):
        fed.open("site-01", [("buy now", "spam")])
    for rows in (messages(3), [("buy now", "spam")]):
        with fed.site(rows) as ask:
            assert ask(Ask.JOIN).sum() == 3


@pytest.mark.parametrize("verbatim", [False, True])
def test_a_lost_reading_is_made_again_as_the_ledger_has_it(federation, verbatim):
    fed = federation(*EXACT)
    path = fed.out / "site-01" / "reading.toml"
    fed.open("site-01", messages(3)).close()
    Reading.read(path).model_copy(update={"verbatim": verbatim}).write(path)
    with fed.site(messages(3)) as ask:
        ask(Ask.JOIN)
    path.unlink()
    fed.open("site-01", messages(3)).close()
    assert Reading.read(path).verbatim == verbatim


def test_an_account_inherits_what_its_name_spent_and_keeps_it_when_renamed(federation, monkeypatch):
    fed = federation(*EXACT, "privacy.unit=author")
    folder, data = fed.out / "site-01", fed.out / "rows.jsonl"

    def opened(*authors):
        rows = ({"text": f"hello {a}", "label": "none"} | a for a in authors)
        data.write_text("\n".join(map(json.dumps, rows)))
        return open_for_run(folder, data)

    def spent(site):
        with site:
            booked = site.ledger.cohorts_by_unit()
            return sorted(site.ledger.tag(unit) in booked for unit in site.units)

    def join(site, run):
        with site:
            Asker(SiteApp(Responder(site)), edited(fed.plan, resolved={"run": run * 16}))(Ask.JOIN)

    with monkeypatch.context() as earlier_release:
        run_of = Budget.run_of
        earlier_release.setattr(
            Budget, "run_of", lambda *a, **k: replace(run_of(*a, **k), by_name=True)
        )
        join(opened({"author": "sam"}), "1")
    join(opened({"author": "4711"}), "3")
    assert spent(opened({"author": "4711", "author_id": "8"})) == [False]
    feedback_of(folder).add("by name alone", ["rude"], "Sam")
    assert spent(opened({"author": "sam", "author_id": "7"}, {"author": "al"})) == [False, True]
    join(opened({"author": "sam", "author_id": "7"}), "2")
    with opened({"author": "samuel", "author_id": "7"}) as site:
        (unit,) = site.units
        assert len(site.ledger.history(site.ledger.cohorts_by_unit()[site.ledger.tag(unit)])) == 2
