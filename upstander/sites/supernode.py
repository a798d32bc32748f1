"""The ClientApp for a stock SuperNode, which starts a new process for each message."""

import logging
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from upstander.sites.job import Job, interrupt
from upstander.sites.opening import open_for_run
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.site.folder import Site, lock_of
from upstander_common.errors import Reason, UpstanderError
from upstander_common.secure_sum.identity import Signer
from upstander_common.wire import messages
from upstander_common.wire.codec import error_reply, reply_bytes
from upstander_common.wire.messages import Ask
from upstander_detector.files.header import Columns
from upstander_detector.files.label_map import with_label_map

log = logging.getLogger("upstander.supernode")

_COLUMNS = ("text-column", "label-column", "author-column", "encoding")


class SuperNodeApp(ClientApp):
    """Guarantee: no exception reaches Flower, which would send its text to the server.

    The node's own configuration names the site's folder and its data. The server cannot.
    """

    def __call__(self, message: Message, context: Context) -> Message:
        try:
            job = _job(context)
            interrupt(job.folder)
            with (
                lock_of(job.folder, wait=True) as lock,
                open_for_run(job.folder, job.data, job.columns, lock) as site,
            ):
                site.ledger.mark("foreign code")
                site.recipient = "a Flower SuperLink"
                if message.metadata.message_type == Ask.INTRODUCE:
                    return _introduction(site, message, context)
                return _answer(site, job, message, context)
        except UpstanderError as error:
            log.error("Error: %s", error)
        except Exception:
            log.exception("A request failed. The server is told only that it did.")
        return error_reply(Reason.FAILED, message)


def _job(context: Context) -> Job:
    config = {key: str(value) for key, value in context.node_config.items()}
    if "site" not in config:
        raise UpstanderError("""start the SuperNode with --node-config 'site="DIR" data="FILE"'.""")
    text, label, author, encoding = map(config.get, _COLUMNS)
    renames = Path(config["label-map"]) if "label-map" in config else None
    columns = with_label_map(Columns(text, label, author, encoding), renames)
    return Job(Path(config["site"]), Path(config["data"]) if "data" in config else None, columns)


def _introduction(site: Site, message: Message, context: Context) -> Message:
    plan, signer = messages.read_plan(message.content), Signer(site.credentials)
    proof = signer.introduction(f"{plan.digest} {context.node_id}".encode())
    reply = Message(RecordDict({"parcel": ConfigRecord({signer.name: proof})}), reply_to=message)
    site.ledger.record_sent("certificate", reply_bytes(reply), plan.resolved.run, 0, site.recipient)
    return reply


def _answer(site: Site, job: Job, message: Message, context: Context) -> Message:
    """The context's state stays in the SuperNode's memory, and holds a secure sum's secrets.

    No reply is held: a server that sends the code has no need to time it.
    """
    responder = Responder(site, hold=False)
    responder.summation.memory = {
        part: {name: value for name, value in record.items() if isinstance(value, bytes)}
        for part, record in context.state.config_records.items()
    }
    site_app = SiteApp(responder)
    reply = site_app(message, context)
    memory = responder.summation.memory
    context.state = RecordDict({part: ConfigRecord(dict(memory[part])) for part in memory})
    if site_app.fatal:
        log.error("Error: %s", site_app.fatal)
    if responder.final:
        responder.wrap_up()
        site.tidy_cache()
        job.start(responder.final[0].resolved.run)
    return reply


app = SuperNodeApp()
