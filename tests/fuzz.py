"""Seeded fuzzing in a process of its own, under a cap on memory and on each input's time.

    python -m tests.fuzz wire|plan PLAN_FILE CASES

Anything but a result or the product's own refusal ends it with an error.
"""

import json
import random
import re
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict

from upstander.provision.draft import Draft
from upstander_common.errors import Rejected, UpstanderError
from upstander_common.plan import PHASES, ResolvedPlan
from upstander_common.plan.layout import Layout, update_bytes
from upstander_common.wire import codec, messages

EXTRA_BYTES, CPU_SECONDS = 300_000_000, 2
VALUES = [
    *("0", "-1", "1e308", "1e-320", "nan", "inf", "9" * 30, "9" * 5000, "true", '""', "[]", "{}"),
    *("[[]]", "[0, 0]", '["a", "a"]', '"\\u0000"', '"\\ud800"', f'"{"x" * 100_000}"', "null"),
    *("1979-05-27", "[" * 5000 + "]" * 5000, "{a=" * 3000 + "1" + "}" * 3000, "2", "0.5", '"off"'),
    *(str([10**7] * 4), str([1] * 100_000), "{" + "a." * 20_000 + "a = 1}"),
]


def damaged(data, dice):
    for _ in range(dice.randint(1, 4)):
        start, length = dice.randrange(len(data) + 1), dice.choice([0, 1, 1, 2, 8, 200])
        pieces = [b"", dice.randbytes(length), b"\xff" * 9 + b"\x01", b"\x0b" * 5000]
        pieces.append(data[start : start + length] * dice.choice([2, 5000]))
        data = data[:start] + dice.choice(pieces) + data[start + length :]
    return data


def with_odd_value(text, pattern, dice):
    start, end = dice.choice(list(re.finditer(pattern, text))).span(1)
    return text[:start] + dice.choice(VALUES) + text[end:]


def derive(plan):
    """What the server and a site work out from any plan that they accept."""
    for phase in PHASES:
        plan.cap(phase), plan.steps(phase), plan.threshold, plan.model.harmless_labels
    if isinstance(plan, ResolvedPlan):
        update_bytes(plan, Layout(plan.resolved.tensors)), plan.digest


def wire_cases(path, dice):
    plan, vector = ResolvedPlan.read(path), messages.vector_record(np.ones(8))
    request = codec.new_message(messages.request(plan, None, vector, {"a": b"b"}), 1, "train", "7")
    extras = {"parcel": ConfigRecord({"a": b"b", "c": [1, 2]}), "wire": MetricRecord({"bytes": 1})}
    reply = Message(RecordDict({"vector": vector} | extras), reply_to=request)
    frames = codec.encode_request(request, 7), codec.encode_reply(reply)

    def as_site():
        content = codec.decode_request(damaged(frames[0], dice)).content
        derive(messages.read_plan(content)), messages.read_task(content)
        messages.read_vector(content.get("vector"), 8), messages.read_parcel(content)

    def as_server():
        content = codec.decode_reply(damaged(frames[1], dice), 7)
        assert np.isfinite(messages.read_vector(content.get("vector"), 8)).all()

    return as_site, as_server


def plan_cases(path, dice):
    text, scratch = path.read_text(), Path(tempfile.mkdtemp(dir=path.parent), "plan.toml")
    sent = ResolvedPlan.read(path).model_dump_json()

    def from_file():
        odd = with_odd_value(text, r"(?m) = (.*)$", dice).encode()
        scratch.write_bytes(dice.choice([odd, odd, damaged(text.encode(), dice)]))
        derive(Draft.load(file=scratch).plan()), derive(ResolvedPlan.read(scratch))

    def from_flag():
        section = dice.choice(["federation", "privacy", "model", "training", "evaluation"])
        key = dice.choice([f"{section}.{name}" for name in json.loads(sent)[section]] + [section])
        derive(Draft.load(overrides=[f"{key}={dice.choice(VALUES)}"]).plan())

    def from_server():
        derive(messages.parse_plan(with_odd_value(sent, r'":([^,{}]+)', dice)))

    return from_file, from_flag, from_server


def main(target, path, count):
    cases = {"wire": wire_cases, "plan": plan_cases}[target](Path(path), random.Random(0))
    limit, outcomes = psutil.Process().memory_info().vms + EXTRA_BYTES, Counter()
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    for number in range(int(count)):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            cases[number % len(cases)]()
            outcomes["accepted"] += 1
        except (Rejected, UpstanderError) as error:
            assert 0 < len(str(error)) < 1000, str(error)[:1000]
            outcomes["refused"] += 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
