"""Asks a real TensorBoard, on loopback, for what steps.cpp wrote."""

import json
import sys
import time
import urllib.request

from tensorboard import program
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

board = program.TensorBoard(plugins=[CorePluginLoader(), ScalarsPlugin, HParamsPlugin])
board.configure(["", "--logdir", sys.argv[1], "--host", "127.0.0.1", "--port", "0", *sys.argv[2:]])
address = board.launch()
client = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(route, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(
        f"{address}data/plugin/{route}", data, {"Content-Type": "text/plain"}
    )
    with client.open(request) as answer:
        return json.load(answer)


def scalars(run):
    return [(step, value) for _, step, value in ask(f"scalars/scalars?tag=loss&run={run}")]


def groups():
    request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}
    return {each["name"]: each for each in ask("hparams/session_groups", request)["sessionGroups"]}


def is_loaded():
    runs = ask("scalars/tags").keys()
    return len(runs) >= 6 and sum(len(each["sessions"]) for each in groups().values()) == 4


while not is_loaded():  # it loads in the background, and announces nothing
    time.sleep(0.05)

assert scalars("1") == [(1, 1.5), (2, 2.5)]
assert scalars("3/steps") == [(step, step % 3) for step in range(6)]

first, second = groups()["trial 0"], groups()["trial 2"]
same = {"hidden": 0, "dropout": 0}
adam = {"opt": "adam", "opt.weight_decay": 0.25}
sgd = {"opt": "sgd", "opt.momentum": 0.75}
assert first["hparams"] == {"lr": 0.5, "act": "gelu", "note": "", **adam, **same}, first
assert second["hparams"] == {"lr": 2, "act": "relu", "note": "only steps", **sgd, **same}, second
means = {each["name"]["group"]: each["value"] for each in first["metricValues"]}
assert means == {"": 2, "steps": 2}, means
