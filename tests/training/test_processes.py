"""The same weights, however a run is split among processes or cut short."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evorl.episodes.dataset import Dataset
from evorl.spec.errors import EvorlError
from tests.training.made_up import add, evorl

TRAIN = (
    "train --dataset day --method evorl --from first --scores scores --rtc-delay 4 --augment "
    "--steps 6 --batch-size 7 --output"
)
VALUE = "value --dataset day --encoder tiny --steps 6 --batch-size 7 --output"
SELECT = "select --dataset day --value value --keep 3 --output"
# The first argument is the signal that comes during the fourth step, and the others are commands.
RUNNER = """
import itertools, os, sys
from evorl.cli.app import app
from evorl.training import trainer

def rate(*inputs, plain=trainer.learning_rate, calls=itertools.count(1)):
    if next(calls) == 4:
        os.killpg(0, int(sys.argv[1]))
    return plain(*inputs)

trainer.learning_rate = rate
for command in sys.argv[2:]:
    app(command.split(), standalone_mode=False)
"""


def run(*commands, signal=0, processes=1):
    Path("runner.py").write_text(RUNNER)
    torchrun = f"-m torch.distributed.run --nproc-per-node {processes} --rdzv-backend c10d "
    torchrun += "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    line = [
        sys.executable,
        *torchrun.split() * (processes > 1),
        "runner.py",
        str(signal),
        *commands,
    ]
    quiet = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        line, env=os.environ | quiet, capture_output=True, text=True, start_new_session=True
    )


def gap(first, second):
    ours, theirs = (load_file(f"{it}/model.safetensors") for it in (first, second))
    assert ours.keys() == theirs.keys()
    return sum((ours[it] - theirs[it]).square().sum() for it in ours).sqrt().item()


def logged(folder):
    files = (EventAccumulator(str(it)).Reload() for it in Path(folder, "logs").iterdir())
    return dict(sorted((it.step, it.value) for file in files for it in file.Scalars("loss")))


@pytest.mark.parametrize("sharding", ["", "--fsdp"], ids=["ddp", "fsdp"])
def test_two_processes_give_the_weights_and_scores_of_one_even_after_a_kill(here, sharding):
    evorl(f"{TRAIN} alone")
    evorl(f"{VALUE} value-alone")
    evorl(f"{VALUE} value-unmoved --learning-rate 1e-12")
    commands = f"{SELECT} scores-two", f"{TRAIN} two {sharding} --micro-batch 2 --save-minutes 0"
    run(*commands, signal=9, processes=2)
    result = run(
        commands[1],
        f"{TRAIN} unbroken {sharding} --micro-batch 2",
        f"{VALUE} value-two {sharding}",
        processes=2,
    )
    assert "Going on from step 3 of 6" in result.stdout
    assert result.returncode == 0, result.stderr
    assert gap("two", "unbroken") == 0
    assert gap("alone", "two") < 1e-3 * gap("alone", "first")
    assert gap("value-alone", "value-two") < 1e-3 * gap("value-alone", "value-unmoved")
    assert pq.read_table("scores-two/scores.parquet") == pq.read_table("scores/scores.parquet")


def test_micro_batches_and_workers_change_nothing(here):
    evorl(f"{TRAIN} whole")
    evorl(f"{TRAIN} in-turns --micro-batch 2 --workers 1")
    assert gap("whole", "in-turns") < 1e-3 * gap("whole", "first")


@pytest.mark.parametrize(
    ("command", "options", "signal", "step"),
    [(TRAIN, "--save-minutes 0", 9, 3), (VALUE, "--workers 1", 15, 4)],
    ids=["killed", "told to stop"],
)
def test_a_run_that_is_cut_short_ends_on_the_very_same_weights(
    here, command, options, signal, step
):
    evorl(f"{command} unbroken")
    assert run(f"{command} cut {options}", signal=signal).returncode != 0
    assert not Path("cut").exists()
    with pytest.raises(EvorlError, match=r"seed was 0, and is now 1\. .* --restart"):
        evorl(f"{command} cut --seed 1")
    Dataset("day").label(0, instruction="Screw it in")
    with pytest.raises(EvorlError, match=r"relabelled, in episode 0 \(instruction\)"):
        evorl(f"{command} cut")
    Dataset("day").undo()
    add(here / "day", "H" * 60)

    assert f"Going on from step {step} of 6" in evorl(f"{command} cut --cache-gb 0")
    assert gap("cut", "unbroken") == 0
    assert (logged("cut"), Path("cut.partial").exists()) == (logged("unbroken"), False)
    assert list(logged("cut")) == [1, 2, 3, 4, 5, 6]


def test_finished_training_outlasts_a_failure_to_write_it(here, monkeypatch):
    (here / "elsewhere").mkdir()
    Path("link").symlink_to("elsewhere")
    with monkeypatch.context() as patch:
        patch.setattr("evorl.policy.checkpoint.save_file", lambda *_: os.write(-1, b""))
        with pytest.raises(EvorlError, match="Cannot write"):
            evorl(f"{TRAIN} link")
    assert "Going on from step 6 of 6" in evorl(f"{TRAIN} link")
    evorl(f"{TRAIN} unbroken")
    assert gap("elsewhere", "unbroken") == 0
