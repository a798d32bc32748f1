"""`connect`: join a chat platform to the moderation service."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from upstander.cli.output import logging_to_stderr
from upstander_common.errors import UpstanderError

app = typer.Typer(
    help="Send a chat's messages to the service, and remove those that moderators find harmful.",
    no_args_is_help=True,
)

_SERVICE, _HOST, _PORT = "http://127.0.0.1:8000", "127.0.0.1", 8001
_SECRETS = (
    "Set {}, UPSTANDER_KEY and UPSTANDER_WEBHOOK_SECRET. "
    "With _FILE after its name, each names a file that holds the secret."
)

Folder = Annotated[
    Path,
    typer.Argument(metavar="STATE", help="A folder in which it remembers how far it has read."),
]
ServiceUrl = Annotated[str, typer.Option(metavar="URL", help="Where upstander serve answers.")]
Host = Annotated[str, typer.Option(help="The address at which it takes the service's webhook.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port for that webhook.")]


@app.command(epilog=_SECRETS.format("MATRIX_TOKEN"))
def matrix(
    folder: Folder,
    homeserver: Annotated[str, typer.Argument(help="Such as https://matrix.school.example")],
    rooms: Annotated[list[str], typer.Argument(metavar="ROOM...", help="Ids or aliases.")],
    service: ServiceUrl = _SERVICE,
    host: Host = _HOST,
    port: Port = _PORT,
) -> None:
    """Moderate Matrix rooms."""
    with _running("nio", "matrix-nio", folder):
        import asyncio

        from upstander.connectors.matrix import Matrix
        from upstander.connectors.service import Service

        asyncio.run(Matrix(Service("matrix", service, host, port), folder, homeserver).run(rooms))


@app.command(epilog=_SECRETS.format("DISCORD_TOKEN"))
def discord(
    folder: Folder,
    server: Annotated[int, typer.Argument(min=0, help="The Discord server's id.")],
    service: ServiceUrl = _SERVICE,
    host: Host = _HOST,
    port: Port = _PORT,
) -> None:
    """Moderate a Discord server."""
    with _running("discord", "discord.py", folder):
        import asyncio

        from upstander.connectors.discord import Discord
        from upstander.connectors.service import Service

        asyncio.run(Discord(Service("discord", service, host, port), folder, server).follow())


@contextmanager
def _running(module: str, package: str, folder: Path) -> Iterator[None]:
    if not find_spec(module):
        raise UpstanderError(
            f"this command needs {package}, which is not installed. "
            "Run pip install '.[connect]' in Upstander's folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with logging_to_stderr():
        yield
