import os
import shutil

import pytest
from hypothesis import settings

import upstander_common  # noqa: F401  (turns Flower's telemetry off)
from tests.tiny import save_encoder, save_starter

# These files use none of their folder's costly fixtures.
ALONE = {
    *("test_chaos", "test_flower", "test_installed_demo"),
    *("test_papers", "test_personalise", "test_resume"),
}

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def members(tmp_path_factory):
    """Two tiny random encoders of different architectures, as folders."""
    root = tmp_path_factory.mktemp("members")
    return [str(save_encoder(root / kind, kind)) for kind in ("bert", "distilbert")]


@pytest.fixture(scope="session")
def make_plan(members):
    from upstander.provision.draft import Draft
    from upstander.provision.resolve import resolve

    def make(*overrides, seeded=False):
        defaults = (
            f"model.members={members}",
            "model.labels=none,rude",
            "model.adapted_layers=1",
            "federation.clients=3",
            "federation.participation=1",
            "federation.rounds=5",
            "federation.start_timeout=30",
            "federation.rejoin_timeout=0",
            "evaluation.holdout=0",
        )
        return resolve(Draft.load(overrides=(*defaults, *overrides)).plan(), seeded)

    return make


@pytest.fixture
def federation(tmp_path, make_plan):
    """Provision a federation on loopback: federation("privacy.epsilon=2", public_site=True)."""
    from tests.harness import Federation

    def make(*overrides, public_site=False):
        out = tmp_path / f"federation-{len(list(tmp_path.glob('federation-*')))}"
        return Federation(out, make_plan(*overrides), public_site)

    return make


@pytest.fixture(scope="session")
def require():
    """Skip a test whose program or privilege this machine lacks. In CI, fail instead."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
        return present

    return check


@pytest.fixture(scope="module")
def browser(require):
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    program = require(next(filter(None, map(shutil.which, names)), None), "Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command line in this process, which saves importing torch again."""
    from upstander.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["upstander", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            main()
        return (ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny(members):
    return ["--set", f"model.members={members}", "--set", "model.adapted_layers=1"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture share a process: a file, or all of a folder named here."""
    items.sort(key=lambda item: item.path.parent.name != "deploy")  # The longest goes first.
    for item in items:
        folder, file = item.path.parent.name, item.path.stem
        shared = folder in ("deploy", "moderation", "upstander", "compat") and file not in ALONE
        item.add_marker(pytest.mark.xdist_group(folder if shared else file))


@pytest.fixture(scope="session")
def tiny_starter(tmp_path_factory, members):
    """A starter's folder, on the first tiny member and with a random head."""
    return save_starter(tmp_path_factory.mktemp("starters") / "tiny", members[0])


@pytest.fixture(scope="session")
def ranked_starters(tmp_path_factory, members):
    """Two tiny starters with public bases, for the default plan."""
    import torch

    from tests.tiny import messages
    from upstander.starter.basis import write_basis
    from upstander.starter.geometry import write_geometry

    root, texts = tmp_path_factory.mktemp("ranked"), [text for text, _ in messages(200, seed=9)]
    folders = [save_starter(root / f"tiny-{n}", member, n) for n, member in enumerate(members)]
    for folder in folders:
        write_geometry(folder, texts)
        write_basis(folder, texts, torch.device("cpu"))
    return [str(folder) for folder in folders]
