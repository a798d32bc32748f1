import csv
import io

import pytest

from upstander import UpstanderError
from upstander.sites.moderation import feedback_of
from upstander_moderation.feedback import folder_for
from upstander_moderation.http.spreadsheet import csv_lines
from upstander_moderation.store import Store
from upstander_moderation.store.moving import relocate


def shard(federation, rows, name="site-01"):
    with federation.open(name, rows) as site:
        return site.data, site.ledger


def test_corrections_override_older_and_conflicting_labels_and_add_new_messages(site):
    federation = site()
    rows = [("old", "none"), ("torn", "none"), ("Torn", "rude"), ("bare", ""), ("same", "rude")]
    rows += [("still torn", "none"), ("still torn", "rude"), ("vague", "rude"), ("missed", "none")]
    feedback = feedback_of(federation.out / "site-01")
    for text, label in (("old", "rude"), (" OLD", "gender"), ("torn", "rude"), ("bare", "none")):
        feedback.add(text, [label])
    for text in ("vague", "missed"):
        feedback.add(text, ["gender", "rude"])
    feedback.add("new", ["rude"], author="Ann")
    feedback.add("same", ["another model's label"])
    feedback.store.delete(feedback.add("deleted", ["rude"]).id)
    data, _ = shard(federation, rows)
    assert sorted((e.unit, e.label) for e in data.examples) == [
        ("bare", "none"),
        ("missed", "gender"),
        ("new", "rude"),
        ("old", "gender"),
        ("same", "rude"),
        ("torn", "rude"),
        ("vague", "rude"),
    ]
    assert [example.text for example in data.conflicting] == ["still torn"]
    assert {correction.author for correction in feedback.store} == {""}


def test_where_the_unit_is_the_author_a_correction_stays_in_its_authors_unit(site):
    federation = site("privacy.unit=author")
    feedback = feedback_of(federation.out / "site-01")
    with pytest.raises(UpstanderError, match="must name the author"):
        feedback.add("shared", ["rude"], " @")
    feedback.add("shared", ["rude"], " @ANNELIESE")
    feedback.add("new", ["rude"], "anneliese")
    feedback.store.put("from before the policy changed", ["rude"])
    data, ledger = shard(federation, [("shared", "none", "Anneliese"), ("shared", "none", "Bob")])
    anneliese, bob = ledger.pseudonym("anneliese"), ledger.pseudonym("bob")
    assert {(e.unit, e.text, e.label) for e in data.examples} == {
        (anneliese, "shared", "rude"),
        (anneliese, "new", "rude"),
        (bob, "shared", "none"),
    }
    assert b"anneliese" not in feedback.database.path.read_bytes().lower()


def test_a_public_site_never_takes_corrections_into_what_it_reports_exactly(site):
    federation = site(public_site=True)
    feedback = feedback_of(federation.out / "public-site")
    for text in ("known", "private"):
        feedback.add(text, ["rude"])
    data, _ = shard(federation, [("known", "none")], "public-site")
    assert [(e.text, e.label) for e in data.examples] == [("known", "none")]
    assert not feedback.trains


def test_corrections_go_beside_the_model_and_never_into_it(site, tmp_path, monkeypatch):
    folder = site().out / "site-01"
    (elsewhere := tmp_path / "elsewhere" / "model").mkdir(parents=True)
    (folder / "model").symlink_to(elsewhere)
    assert folder_for(folder / "model") == folder_for(elsewhere, folder) == folder
    monkeypatch.chdir(elsewhere)
    assert folder_for(type(folder)(".")) == elsewhere.parent
    assert feedback_of(folder).trains and not feedback_of(elsewhere.parent).trains
    with pytest.raises(UpstanderError, match="inside the model's folder"):
        folder_for(folder / "model", elsewhere / "notes")


def test_corrections_in_postgresql_reach_the_sites_client(site, postgres_url):
    federation = site()
    feedback_of(folder := federation.out / "site-01").add("from the file", ["rude"])
    relocate(folder, postgres_url)
    feedback_of(folder).add("old", ["gender"])
    data, _ = shard(federation, [("old", "none")])
    assert {(e.text, e.label) for e in data.examples} == {
        ("old", "gender"),
        ("from the file", "rude"),
    }


def test_no_exported_cell_is_a_formula_and_none_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("upstander_moderation.store.corrections._PAGE", 3)
    formulas = ["=1+1", "+2", "-3", "@SUM(A1)", "\t=4", "\r=5", "  =6", "＝7", '=8,"9"\n=10']
    plain = ['say "hi", then\nleave', "a;=1", "😀"]
    store = Store(tmp_path)
    for text in reversed(formulas + plain):
        store.put(text, ["=label"])
    exported = b"".join(csv_lines(store)).decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(exported, newline="")))
    assert [row["text"] for row in rows] == [f"'{text}" for text in formulas] + plain
    assert {row["label"] for row in rows} == {"'=label"}
