"""A Flower app that sends 1 MB each way, as one flat array, and prints each round's seconds."""

import time

import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

server = ServerApp()
client = ClientApp()


@client.train()
def train(message: Message, _: Context) -> Message:
    return Message(message.content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    while len(nodes := list(grid.get_node_ids())) < int(context.run_config["nodes"]):
        time.sleep(0.1)
    for _ in range(int(context.run_config["rounds"])):
        values = np.random.default_rng().normal(size=249_900).astype(np.float32)
        started, content = time.monotonic(), RecordDict({"vector": ArrayRecord([values])})
        replies = grid.send_and_receive([Message(content, node, "train") for node in nodes])
        if sum(reply.has_content() for reply in replies) == len(nodes):
            print(f"round took {time.monotonic() - started}", flush=True)
