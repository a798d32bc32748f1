"""What the services of `deploy/docker-compose.yml` run, set up by the environment.

Each can be stopped at any moment and run again, so `up` always goes on from where it was.
"""

import json
import os
import secrets
import shlex
import tempfile
from pathlib import Path

import typer

from upstander.cli import moderate, parties
from upstander.cli.options import plan_with_harmless_labels
from upstander.cli.output import logging_to_stderr, stdout
from upstander.cli.summary import show_summary
from upstander_common.errors import UpstanderError

app = typer.Typer()

_SITES = 3
# A container that is restarted has to load PyTorch again, beside the others.
_DEFAULTS = {"federation.participation": 1, "federation.rejoin_timeout": 300}
_TOKEN = "review-token"


@app.command()
def folders(out: Path, runs: Path, project: Path, uid: int, gid: int) -> None:
    """Docker makes a missing `runs/`, the output folder and the parties' folders as root."""
    for path in (out, *out.iterdir()):
        made = path.is_dir() and not path.is_symlink() and not any(path.iterdir())
        if made or (path == out and path.stat().st_uid == 0):
            os.chown(path, uid, gid)
    owner = project.stat()
    # Other commands write to runs/ too, as whoever owns the project.
    if runs.stat().st_uid == 0 and not runs.samefile(out):
        os.chown(runs, owner.st_uid, owner.st_gid)
    if owner.st_uid not in (0, uid):
        stdout.print(
            f"The output will belong to user {uid}, and this project belongs to {owner.st_uid}. "
            f"To own a run's output, set UPSTANDER_UID={owner.st_uid} and "
            f"UPSTANDER_GID={owner.st_gid} before it begins."
        )


@app.command()
def prepare(out: Path, data: Path, host: str, port: int) -> None:
    from upstander.simulation import folder
    from upstander_common.formats.folders import AUTHORITY, SERVER, ServerSettings
    from upstander_server.monitoring.history import SUMMARY

    with folder.holding(out):
        # The first release kept no record of how a run was begun.
        if folder.is_ours(out) or not (out / "server" / AUTHORITY).exists():
            _begin_or_compare(out, data, (host, port))
        folder.note_deliveries(out)
        # The port is published on the machine's loopback alone.
        settings = ServerSettings.of(out / "server").model_copy(update={"status_host": "0.0.0.0"})
        settings.write(out / "server" / SERVER)
    if (out / SUMMARY).exists():
        stdout.print(
            "The output folder holds a finished run, so nothing is trained. "
            "For a new run, move it away or set UPSTANDER_OUT."
        )
    else:
        stdout.print(f"Watch the training at {_page('STATUS', port + 1)}")


def _begin_or_compare(out: Path, data: Path, address: tuple[str, int]) -> None:
    train, val, test, file = (_given(data, name) for name in ("DATA", "VAL", "TEST", "PLAN"))
    overrides = shlex.split(os.environ.get("UPSTANDER_SET", ""))

    from upstander.provision.draft import Draft
    from upstander.simulation import folder, run
    from upstander.simulation.corpus import Corpus
    from upstander.simulation.demo import SETTINGS, write_corpus

    with tempfile.TemporaryDirectory() as scratch:
        if train is None:
            train, held = write_corpus(Path(scratch))
            val, overrides = val or held, [*(() if file else SETTINGS), *overrides]
        draft = Draft.load(None, file, overrides).with_sites(_SITES, "the compose file")
        corpus = Corpus.read([train], val, test, by_author=draft.get("privacy.unit") == "author")
    defaults = _DEFAULTS | {"model.labels": corpus.labels}
    draft = draft.with_defaults(defaults | ({"evaluation.holdout": 0} if val else {}))
    plan = plan_with_harmless_labels(draft)
    origin = folder.Origin.of(corpus, plan, runtime="compose")
    if (earlier := folder.begun(out)) is None:
        run.prepare(corpus, plan, out, address, stdout, origin)
    elif other := earlier.difference(origin):
        raise UpstanderError(
            f"the output folder holds a run that was begun with {other}. Set the same variables "
            "to go on with it. For a new run, move it away or set UPSTANDER_OUT."
        )


@app.command()
def site(folder: Path, explain: int = 3) -> None:
    """`upstander client`, except that a site which has the model does not wait for another."""
    from upstander_common.formats.folders import SITE
    from upstander_common.formats.versions import versions

    explained = 0 if (folder / "explanations.json").exists() else explain
    if not (folder / SITE).exists():  # A run without public data has no public site.
        return
    if not versions(folder):
        parties.client(folder, folder / "data.csv", explain=explained)
    elif explained:
        from upstander.sites.job import Job
        from upstander_detector.files.header import Columns

        with logging_to_stderr(False):
            job = Job(folder, folder / "data.csv", Columns(), explained)
            job.work(versions(folder)[-1].id, gently=False)


@app.command()
def conclude(out: Path, data: Path) -> None:
    from upstander_common.formats.folders import AUTHORITY, MODEL, REPORT
    from upstander_server.monitoring.history import SUMMARY, History
    from upstander_server.monitoring.page import write_report

    if (out / SUMMARY).exists():
        write_report(History.read(out), out / REPORT)
    else:
        from upstander.simulation import run
        from upstander.simulation.baselines import baselines
        from upstander_client.training.cache import FeatureCache
        from upstander_detector.files.header import Columns

        started, compared = (out / "server" / AUTHORITY).stat().st_mtime, None
        if not os.environ.get("UPSTANDER_DATA"):  # On the demo's few messages, this takes seconds.
            stdout.print("Comparing the starter, the federation's model and each site's own.")
            compared = baselines(out, [], [], FeatureCache(None), lambda _: None)
        run.conclude(out, _given(data, "TEST"), Columns(), started, compared)
    show_summary(json.loads((out / SUMMARY).read_bytes()), out)
    stdout.print(f"The output folder now holds {MODEL}/ and {REPORT}.")


@app.command()
def review(folder: Path) -> None:
    """A published port is not loopback inside its container, so the service needs a token."""
    from upstander_common.disk import write_atomically
    from upstander_common.formats.folders import MODEL

    shown, page = "in UPSTANDER_TOKEN", _page("REVIEW", 8000)
    if not os.environ.get("UPSTANDER_TOKEN"):
        if not (folder / _TOKEN).exists():
            write_atomically(folder / _TOKEN, secrets.token_urlsafe().encode(), 0o600)
        shown = os.environ["UPSTANDER_TOKEN"] = (folder / _TOKEN).read_text().strip()
    trained = (folder / MODEL).is_dir()
    what = "Try the new model" if trained else "The run gave no usable model. Try the starter"
    stdout.print(
        f"{what} at {page} and sign in with the token {shown}\n"
        "Ctrl-C stops it, and docker compose up brings it back."
    )
    moderate.serve(str(folder / MODEL) if trained else None, host="0.0.0.0", public_url=page)


def _page(name: str, port: int) -> str:
    return f"http://127.0.0.1:{os.environ.get(f'UPSTANDER_{name}_PORT', port)}/"


def _given(data: Path, name: str) -> Path | None:
    value = os.environ.get(f"UPSTANDER_{name}")
    if value and not (data / value).is_file():
        raise UpstanderError(
            f"UPSTANDER_{name}={value}: no such file. Give its name inside UPSTANDER_DATA_DIR."
        )
    return data / value if value else None
