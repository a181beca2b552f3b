"""`evorl round`."""

import json
from pathlib import Path

import pytest

from evorl.episodes.dataset import Dataset
from evorl.policy.checkpoint import load_checkpoint
from evorl.policy.loading import Stored
from evorl.spec.errors import EvorlError
from evorl.training import workspace
from tests.rigs import TASK
from tests.training.made_up import add, evorl

ROUND = "round . --steps 2 --value-steps 2 --force --no-pictures"


@pytest.fixture
def lab(here):
    (here / "datasets").mkdir()
    (here / "datasets/day").symlink_to(here / "day")
    return here


def record(number):
    return json.loads(Path(f"rounds/{number}/round.json").read_text())


def sources(number):
    return load_checkpoint(Path(f"checkpoints/round-{number}")).card.training["sources"]


def cut_short(monkeypatch, command):
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "fine_tune", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            evorl(command)


def test_collect_round_swap_collect_twice_on_the_simulated_rig(
    tmp_path, monkeypatch, serve, shipped, demonstrations
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evorl.robot_runtime.lockstep.StopFlag", lambda: lambda: False)
    Path("datasets").mkdir()
    Path("datasets/shown").symlink_to(demonstrations.layout.root)
    evorl("train --dataset datasets/shown --output poor --steps 60")  # so that it needs help
    endpoint, parent = serve(tmp_path / "poor"), Stored.at(Path("poor")).id()
    collect = "collect --rig sim-piperx --operator scripted --lockstep --episodes 1"
    collect += f" --task '{TASK}' --policy {endpoint}"
    for number in (1, 2):
        evorl(f"{collect} --dataset datasets/day{number} --seed {number}")
        (episode,) = Dataset(f"datasets/day{number}").episodes()
        assert (episode.checkpoint, episode.kind, episode.outcome) == (
            parent,
            "intervention",
            "success",
        )
        said = evorl("round . --steps 5 --value-steps 20 --force" + " --from poor" * (number == 1))
        evorl(f"{said.split('To try it: evorl ')[1]} --policy {endpoint}")
        card = load_checkpoint(Path(f"checkpoints/round-{number}")).card
        assert (card.parent, record(number)["settings"]["parent"]) == (parent, parent)
        assert list(sources(number)) == ["corrections", "selected"]
        assert len(record(number)["inputs"]) == number + 1
        parent = record(number)["checkpoint"]
    evorl(f"{collect} --dataset datasets/trial --evaluation")
    (episode,) = Dataset("datasets/trial").episodes()
    assert (episode.checkpoint, episode.evaluation) == (parent, True)


def test_a_round_goes_on_with_the_inputs_that_it_froze(lab, monkeypatch):
    cut_short(monkeypatch, f"{ROUND} --from first")
    add(lab / "day", "PPPHHHH")
    add(lab / "datasets/later", "PPPHHHH")
    with pytest.raises(EvorlError, match=r"select\.keep was 5, and is now 9"):
        evorl(f"{ROUND} --from first --keep 9")
    said = evorl(f"{ROUND} --from first")
    assert (said.count("came later"), "Learning values" in said, "Scored" in said) == (
        2,
        False,
        False,
    )
    evorl(ROUND)
    assert [sources(it)["corrections"]["frames"] for it in (1, 2)] == [9, 17]
    assert "Nothing has changed since round 2" in evorl(ROUND)
    assert sorted(it.name for it in Path("checkpoints").iterdir()) == ["round-1", "round-2"]


def test_a_restart_redoes_only_what_would_differ(lab, monkeypatch):
    cut_short(monkeypatch, f"{ROUND} --from first")
    Dataset("day").label(0, discarded=True)
    with pytest.raises(EvorlError, match="relabelled"):
        evorl(f"{ROUND} --from first")
    cut_short(monkeypatch, f"{ROUND} --from first --restart")
    said = evorl(f"{ROUND} --from first --restart --keep 9")
    assert ("Learning values" in said, "Scored 5 episodes" in said) == (False, True)


def test_after_a_rollback_it_asks_which_policy_to_improve(lab):
    evorl("round . --method sft --steps 1")
    add(lab / "day", "PPPHHHH", checkpoint="an-older-one")
    with pytest.raises(EvorlError, match="but an-older-one drove the newest episodes"):
        evorl(ROUND)
    assert "Round 2" in evorl("round . --method intervention --steps 1 --from first")


def test_what_cannot_end_well_does_not_begin(lab):
    with pytest.raises(EvorlError, match="no dataset in day/datasets"):
        evorl("round day")
    with pytest.raises(EvorlError, match="needs a policy to improve"):
        evorl(ROUND)
    Dataset("day").label(5, outcome="failure")
    with pytest.raises(EvorlError, match="`corrections` is empty"):
        evorl(f"{ROUND} --from first")
    assert not Path("rounds").exists()


def test_a_missing_dataset_is_never_passed_over(lab):
    Path("datasets/away").symlink_to(lab / "unmounted")
    with pytest.raises(EvorlError, match="unmounted, which is not there"):
        evorl(f"{ROUND} --from first")


def test_neither_a_move_nor_an_evaluation_is_a_change(lab, monkeypatch):
    with pytest.raises(EvorlError, match="no camera nope"):
        evorl(f"{ROUND} --from first --camera nope")
    cut_short(monkeypatch, f"{ROUND} --from first")
    (moved := lab / "deeper/still").mkdir(parents=True)
    for name in ("datasets", "rounds", "first"):
        Path(name).rename(moved / name)
    monkeypatch.chdir(moved)
    assert "Learning values" not in evorl(f"{ROUND} --from first")
    add(lab / "day", "PPP", evaluation=True)
    add(moved / "datasets/trials", "PPP", evaluation=True)
    assert "Nothing has changed" in evorl(ROUND)
