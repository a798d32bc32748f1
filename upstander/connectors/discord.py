"""A Discord server. Its gateway replays nothing after a restart, so history is read again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

import aiohttp
import discord

from upstander.connectors.service import Post, Service, UnavailableError, log, retrying, secret
from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored
from upstander_common.settings import Settings

_COMPARED = 100
_SAVE_SECONDS = 5


class Channel(Settings):
    after: int
    """The service has every post up to this id."""
    recent: dict[int, float]
    """The later ones that it has, with when each was edited, or 0."""


class Positions(Stored):
    FORMAT: ClassVar[Format] = Format.CONNECTOR
    started: int
    channels: dict[int, Channel]


class Discord(discord.Client):
    """Events wait in one line, and are sent in the order in which they came."""

    def __init__(self, service: Service, folder: Path, server: int) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        intents = discord.Intents(guilds=True, guild_messages=True, message_content=True)
        super().__init__(intents=intents, max_messages=None)
        self._service, self._server, self._path = service, server, folder / "discord.json"
        self._token = secret("DISCORD_TOKEN")
        if not self._path.exists():
            now = discord.utils.time_snowflake(discord.utils.utcnow())
            Positions(started=now, channels={}).write(self._path)
        self._positions = Positions.read(self._path)
        self._jobs: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        self._current: set[int] = set()

    async def follow(self) -> None:
        async with self:
            await retrying(self._log_in)
            async with self._service.removing(self._remove):
                tasks = [asyncio.create_task(job) for job in (self.connect(), self._work())]
                try:
                    await asyncio.gather(*tasks)
                except discord.PrivilegedIntentsRequired:
                    raise UpstanderError(
                        "turn on the bot's Message Content intent in Discord's developer portal."
                    ) from None
                except discord.ConnectionClosed as error:
                    raise UpstanderError(f"Discord closed the gateway ({error.code}).") from None
                finally:
                    for task in tasks:
                        task.cancel()
                    self._positions.write(self._path)

    async def on_connect(self) -> None:
        self._jobs.put_nowait(self._forget)

    async def on_guild_available(self, guild: discord.Guild) -> None:
        self._queue(guild.id, partial(self._read_server, guild))

    on_guild_join = on_guild_available

    async def on_ready(self) -> None:
        if not self.get_guild(self._server):
            log.warning("The bot is not in server %s. Invite it there.", self._server)

    async def on_message(self, message: discord.Message) -> None:
        self._queue(message.guild.id if message.guild else None, partial(self._posted, message))

    async def on_raw_message_edit(self, event: discord.RawMessageUpdateEvent) -> None:
        self._queue(event.guild_id, partial(self._posted, event.message))

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        self._queue(event.guild_id, partial(self._delete, event.channel_id, event.message_id))

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        for post in event.message_ids:
            self._queue(event.guild_id, partial(self._delete, event.channel_id, post))

    def _queue(self, server: int | None, job: Callable[[], Awaitable[None]]) -> None:
        if server == self._server:
            self._jobs.put_nowait(job)

    async def _log_in(self) -> None:
        try:
            with _transient():
                await self.login(self._token)
        except discord.LoginFailure:
            raise UpstanderError("Discord refused DISCORD_TOKEN. Give it a bot's token.") from None

    async def _work(self) -> None:
        saved = 0.0
        while True:
            await retrying(await self._jobs.get())
            if self._jobs.empty() or time.monotonic() > saved + _SAVE_SECONDS:
                self._positions.write(self._path)
                saved = time.monotonic()

    async def _forget(self) -> None:
        """A new session has missed whatever came since the last one."""
        self._current.clear()

    async def _read_server(self, guild: discord.Guild) -> None:
        await self._forget()
        for channel in (*guild.channels, *guild.threads):
            if isinstance(channel, discord.abc.Messageable):
                await self._catch_up(channel.id)
            if isinstance(channel, discord.TextChannel | discord.ForumChannel):
                with _transient(), suppress(discord.Forbidden, discord.NotFound):
                    await self._read_archive(channel)
        log.info("Reading server %s.", guild.id)

    async def _read_archive(self, channel: discord.TextChannel | discord.ForumChannel) -> None:
        started = discord.utils.snowflake_time(self._positions.started)
        async for thread in channel.archived_threads(limit=None):
            if thread.archive_timestamp < started:
                break
            known = self._channel(thread.id)
            if (thread.last_message_id or 0) > max(known.recent, default=known.after):
                await self._catch_up(thread.id)

    async def _catch_up(self, channel: int) -> None:
        """Sends the posts that are new, and the edits and deletions among the recent ones."""
        if channel in self._current:
            return
        known = self._channel(channel)
        gone, source = set(known.recent), self.get_partial_messageable(channel)
        with _transient(), suppress(discord.Forbidden, discord.NotFound):
            async for message in source.history(limit=None, after=discord.Object(known.after)):
                gone.discard(message.id)
                await self._send(message)
            for post in gone:
                # A bot that may not read a channel's history is told that it is empty.
                try:
                    await source.fetch_message(post)
                except discord.NotFound:
                    await self._delete(channel, post)
        self._current.add(channel)

    async def _posted(self, message: discord.Message) -> None:
        # Otherwise the position could move past posts that were never read.
        await self._catch_up(message.channel.id)
        await self._send(message)

    async def _send(self, message: discord.Message) -> None:
        channel = message.channel.id
        known, edited = self._channel(channel), message.edited_at
        version = edited.timestamp() if edited else 0
        if version <= known.recent.get(message.id, -1 if message.id > known.after else 0):
            return
        answered = message.reference and message.reference.resolved
        people = [answered.author.id] if isinstance(answered, discord.Message) else []
        parts = (message.content, *(copy.content for copy in message.message_snapshots))
        post = Post(
            text="\n".join(filter(None, parts)),
            author=str(message.author.id),
            author_name=message.author.name,
            target=next(map(str, people + message.raw_mentions), None),
            thread=str(channel),
            url=f"https://discord.com/channels/{self._server}/{channel}/{message.id}",
            time=message.created_at.timestamp(),
        )
        await self._service.send(str(channel), str(message.id), post)
        recent, after = known.recent, known.after
        if message.id > after:
            recent[message.id] = version
        if len(recent) > _COMPARED:
            del recent[after := min(recent)]
        self._positions.channels[channel] = Channel(after=after, recent=recent)

    async def _delete(self, channel: int, post: int) -> None:
        await self._service.delete(str(channel), str(post))
        self._channel(channel).recent.pop(post, None)

    def _channel(self, channel: int) -> Channel:
        unread = Channel(after=self._positions.started, recent={})
        return self._positions.channels.get(channel, unread)

    async def _remove(self, channel: str, post: str) -> None:
        message = self.get_partial_messageable(int(channel)).get_partial_message(int(post))
        try:
            with _transient(), suppress(discord.NotFound):
                await message.delete()
        except discord.HTTPException as error:
            raise UpstanderError(f"Discord answered {error.status} ({error.text})") from None


@contextmanager
def _transient() -> Iterator[None]:
    """discord.py waits out a 429 by itself, but gives up after the fifth."""
    try:
        yield
    except discord.HTTPException as error:
        if error.status != 429 and error.status < 500:
            raise
        raise UnavailableError(f"Discord answered {error.status}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise UnavailableError(f"Discord did not answer ({type(error).__name__})") from None
