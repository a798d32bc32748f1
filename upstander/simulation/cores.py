"""Workers lend each other their cores, so that none is idle while a round waits for one site."""

import mmap
import threading
from pathlib import Path

import torch
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

BUSY = "busy"


class Cores:
    """A file holds one byte for each worker, which says whether it has a request in hand."""

    def __init__(self, out: Path, worker: int, cores: int) -> None:
        with (out / BUSY).open("r+b") as file:
            self._busy = mmap.mmap(file.fileno(), 0)
        self._worker, self._cores, self._turn = worker, cores, threading.Lock()

    def take_share(self) -> None:
        torch.set_num_threads(max(self._cores // max(sum(self._busy[:]), 1), 1))

    def __call__(self, message: Message, context: Context, answer: ClientAppCallable) -> Message:
        """A client's mod. A worker's clients share one set of weights, and so take turns anyway."""
        with self._turn:
            self._busy[self._worker] = 1
            try:
                self.take_share()
                return answer(message, context)
            finally:
                self._busy[self._worker] = 0
