import json

import pytest

from upstander_common.formats.folders import SITE, SiteSettings


def check(cli, tmp_path, rows, *flags):
    (tmp_path / "m.csv").write_text("text,label\n" + "".join(f"{row}\n" for row in rows))
    return cli("data", "check", tmp_path / "m.csv", *flags)


@pytest.mark.parametrize("flags", [(), ("--json",)])
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["hi,", ",none"], "0 usable rows; dropped 1 empty, 1 no label"),
        ([f"row {n},l{n}" for n in range(101)], "101 labels, and a model may have 100"),
    ],
    ids=["no rows", "labels"],
)
def test_a_file_that_nothing_could_train_on_fails_the_check(cli, tmp_path, rows, cause, flags):
    status, report, error = check(cli, tmp_path, rows, *flags)
    assert (status, bool(report)) == (1, True)
    assert cause in " ".join(error.split())


@pytest.mark.parametrize(
    ("harmless", "warning"),
    [(0, "Every row has the label 'bullying'"), (1, "Only 1 of 20 rows are harmless"), (9, "")],
)
def test_a_log_of_reports_is_named(cli, tmp_path, harmless, warning):
    rows = [f"row {n},{'none' if n < harmless else 'bullying'}" for n in range(20)]
    status, report, _ = check(cli, tmp_path, rows, "--json")
    assert status == 0
    assert "".join(json.loads(report)["warnings"]).partition(".")[0] == warning


def test_a_site_counts_its_malformed_rows(cli, tmp_path):
    SiteSettings(host="h", port=1, name="s", labels=("none", "rude")).write(tmp_path / SITE)
    rows = ["hi,none", "a,b,c", "ho,rude"]
    report = json.loads(check(cli, tmp_path, rows, "--site", tmp_path, "--json")[1])
    assert (report["rows"], report["dropped"]["malformed"]) == (2, 1)
    assert "row 3 has 3 cells" in report["warnings"][0]
