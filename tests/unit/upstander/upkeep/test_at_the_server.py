import subprocess
import sys

import numpy as np

from tests.harness import edited
from upstander_common.formats import versions

PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(("emoji", "huggingface_hub", "scipy", "sqlalchemy", "torch")))
from upstander.cli.commands import app
for command in sys.argv[1:]:
    app(command.split(), standalone_mode=False)
"""


def test_the_servers_upkeep_needs_none_of_a_sites_packages(fed):
    for name in ("a" * 16, "b" * 16):
        plan = edited(fed.plan, resolved={"run": name})
        versions.keep(fed.out / "server", plan, np.zeros(fed.layout.size, np.float32), True)
    commands = ("backup server --out b.zip", "restore b.zip new")
    commands += ("models new --roll-back", "models new --delete 2")
    subprocess.run([sys.executable, "-c", PROGRAM, *commands], cwd=fed.out, check=True)
    first, second = versions.versions(fed.out / "new")
    assert (versions.in_use(fed.out / "new"), second.deleted) == (first, True)
