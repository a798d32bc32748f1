import json
import subprocess
import sys

import pytest

INTERRUPTED = """
import signal, sys

class Interrupting:
    def find_spec(self, name, *_):
        if name == "typer":
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise {}

sys.meta_path.insert(0, Interrupting())
from upstander.cli import main
main()
"""
LOGGING = """
import logging
from upstander.cli.output import logging_to_stderr

logging.basicConfig(level=logging.INFO)
with logging_to_stderr(as_json=True):
    logging.basicConfig(level=logging.INFO)
    logging.getLogger("upstander.site").info("ours")
    logging.getLogger("library").info("chatter")
    logging.getLogger("library").warning("theirs")
"""


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize("raised", ["KeyboardInterrupt", "ImportError"])
def test_ctrl_c_during_the_first_imports_gives_no_traceback(raised):
    ended = python(INTERRUPTED.format(raised))
    assert (ended.returncode, ended.stderr) == (130, "")


def test_each_line_is_logged_once_as_json_though_a_library_sets_up_logging():
    lines = python(LOGGING).stderr.splitlines()
    assert [json.loads(line)["message"] for line in lines] == ["ours", "theirs"]


def test_help_explains_a_positional_argument(cli):
    assert "From the coordinator." in cli("join", "--help")[1]
