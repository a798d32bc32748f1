"""The Flower ClientApp: the one gate through which anything leaves a site."""

from collections.abc import Sequence

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from upstander_client.protocol.probe import DeviceError
from upstander_client.protocol.responder import PlanRefusedError, Responder
from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.wire import messages
from upstander_common.wire.codec import error_reply, reply_bytes
from upstander_common.wire.messages import Ask
from upstander_detector.model.compute import is_out_of_memory

_CONTENTS = {
    Ask.JOIN: "label count",
    Ask.CENTRE: "mean features and judge, from the bundled sentences",
    Ask.SELECT: "exact scores of features",
    Ask.CURRENT: "receipt for the model",
    Ask.FINISH: "receipt for the model",
    Ask.SCORE: "held-out score",
    Ask.TRAIN: "update",
    Ask.ADVERTISE: "public keys",
    Ask.SHARE: "sealed shares",
    Ask.MASK: "masked update",
    Ask.CONFIRM: "signed list of survivors",
    Ask.UNMASK: "shares for unmasking",
}
_PUBLIC_CONTENTS = {
    Ask.JOIN: "declaration that the data is public",
    Ask.CENTRE: "exact mean features, and judge from the bundled sentences",
    Ask.FUSE: "exact fusion weights",
    Ask.VALIDATE: "exact score",
    Ask.CALIBRATE: "exact temperature",
}


class SiteApp(ClientApp):
    """Guarantee: a failure leaves as a fixed code, and a reply is in the ledger before it leaves.

    After a reply, `fatal` holds the error for the operator if the client cannot go on.
    """

    def __init__(self, responder: Responder, mods: Sequence[Mod] = ()) -> None:
        super().__init__(mods=list(mods))
        self.responder = responder
        self.fatal: UpstanderError | None = None
        for ask in Ask:
            category, action = ask.split(".")
            getattr(self, category)(action)(self._answer)

    def _answer(self, message: Message, _: Context) -> Message:
        ask = Ask(message.metadata.message_type)
        return Message(self.responder.answer(ask, message.content), reply_to=message)

    def __call__(self, message: Message, context: Context) -> Message:
        log = self.responder.site.log
        try:
            reply = super().__call__(message, context)
            if (most := self.responder.site.policy.max_upload_bytes) and reply_bytes(reply) > most:
                raise Rejected(Reason.TOO_LARGE, f"the policy's max_upload_bytes is {most:,}.")
        except Rejected as error:
            log.warning("Declined a request (%s): %s", error.reason.words, error)
            reply = error_reply(error.reason, message)
        except (UpstanderError, OSError) as error:
            self.fatal = error if isinstance(error, UpstanderError) else UpstanderError(str(error))
            refused = isinstance(error, PlanRefusedError)
            reply = error_reply(Reason.REFUSED if refused else Reason.FAILED, message)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, MemoryError):
                self.fatal = DeviceError(error)
            log.exception("A request failed. The server is told only that it did.")
            reply = error_reply(Reason.FAILED, message)
        self._record(message, reply)
        return reply

    def _record(self, message: Message, reply: Message) -> None:
        site = self.responder.site
        if reply.has_error():
            kind = f"error code: {Reason.of(reply.error.code).words}"
        else:
            contents = _CONTENTS | (_PUBLIC_CONTENTS if site.policy.public else {})
            kind = contents[Ask(message.metadata.message_type)]
        try:
            run: str | None = messages.read_plan(message.content).resolved.run
            number = messages.read_task(message.content).round
        except Rejected:
            run, number = None, 0
        size = reply_bytes(reply)
        site.ledger.record_sent(kind, size, run, number, site.recipient)
        if kind.endswith("update"):
            site.log.info("Round %s: sending %s bytes (%s).", number, f"{size:,}", kind)
