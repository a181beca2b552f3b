"""From an operator's marks to a report."""

import csv
import json
import shutil
from collections import Counter

import pytest

from evorl.episodes.dataset import Dataset
from evorl.evaluation.planning import plan_trials, rig_for
from evorl.evaluation.tasks import BUILT_IN_FOLDER, load_task
from evorl.policy.loading import Stored
from evorl.spec.control import Event
from evorl.spec.errors import EvorlError
from evorl.spec.trials import Terms, Trial, Trials
from tests.episodes.takes import SIZE_PX, record
from tests.rigs import sim_rig
from tests.robot_runtime.bench import Bench
from tests.training.made_up import add, evorl

MARKUP = "=1+1<script>alert(1)</script>"
TASK = load_task("sim-insertion").model_copy(
    update={"name": MARKUP, "limit_s": 6, "stages": ("Reach", MARKUP)}
)
TERMS = Terms(task=TASK, checkpoints=("old-1", "new-2"))
KEYS = {
    "s": Event.SUCCESS,
    "f": Event.FAILURE,
    "u": Event.UNDO,
    "d": Event.DISCARD,
    "t": Event.TAKEOVER,
}


def hold(root, name, *scripts):
    """A trial for each script of keys, a second apart. New and old take turns."""
    order = [Trial(checkpoint=TERMS.checkpoints[1 - at % 2], scene=0) for at in range(len(scripts))]
    trials = Trials(terms=TERMS, waiting=order)
    bench = Bench(size_px=SIZE_PX, trials=trials, control={"episode_limit_s": 6}).reach("reset")
    for script in scripts:
        bench.checkpoint = trials.after(bench.tick.takes_kept).checkpoint
        bench.step(Event.START)
        for key in script:
            bench.run(29)
            bench.step(KEYS[key])
        while bench.tick.take:
            bench.step()
        bench.run(30)
    return record(bench, root, id=name, trials=trials, evaluation=True), bench


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    return hold(tmp_path_factory.mktemp("held"), "a", "fss", "sd", "sufs", "sts", "")


def test_marks_become_labels(held):
    dataset, bench = held
    seen = [
        (it.checkpoint, it.outcome, it.stages_done, it.stage_attempts, it.frames)
        for it in dataset.episodes()
    ]
    assert seen == [
        ("new-2", "success", 2, (2, 1), 90),
        ("old-1", None, 1, (1, 1), 60),
        ("old-1", "timeout", 1, (2, 1), 180),  # the void one again
        ("new-2", "success", 1, (1, 1), 90),
        ("old-1", "timeout", 0, (1, 0), 180),
    ]
    assert [(it.start_frame, it.end_frame) for it in dataset.episode(0).subtasks] == [
        (0, 60),
        (60, 90),
    ]
    assert {it.checkpoint for it in bench.requests} == set(TERMS.checkpoints)


def test_a_held_key_marks_once():
    bench = Bench(trials=Trials(terms=TERMS, waiting=[Trial(checkpoint="first", scene=0)])).reach(
        "policy"
    )
    bench.step(Event.SUCCESS)
    bench.run(15)
    for _ in range(60):
        bench.step(Event.SUCCESS)
    assert (len(bench.tick.take.marks), "too soon" in bench.tick.notice) == (1, True)


def test_each_form_of_the_report_says_the_same_and_keeps_text_as_text(held, tmp_path):
    root = held[0].layout.root
    copy = shutil.copytree(root, tmp_path / "lab/datasets/copy")
    (table,) = json.loads(evorl(f"report {root} {copy.parents[1]} --json"))["tables"]
    names = "checkpoint", "trials", "assisted_trials", "void_trials", "successes", "attempts"
    assert [[row[it] for it in names] for row in table["rows"]] == [
        ["old-1", 2, 0, 1, [1, 0], [3, 1]],
        ["new-2", 2, 1, 0, [2, 1], [3, 2]],
    ]
    new = table["rows"][1]
    assert [
        new[it]["value"] for it in ("asr", "stages_per_hour", "tasks_per_hour")
    ] == pytest.approx([0.6, 1200, 400])
    assert new["human_fraction_in_trials"]["value"] == pytest.approx(30 / 180)
    text = evorl(f"report {root} --html {tmp_path}/it.html")
    assert "new-2 2 2/3 1/2 60.00 1200.00 400.00 16.67" in " ".join(text.split())
    assert "No difference in ASR is established between new-2 and old-1 (+35.0 points" in text
    page = (tmp_path / "it.html").read_text()
    assert ("<script" in page, "&lt;script&gt;" in page, "1200.00" in page) == (False, True, True)
    _, row = csv.DictReader(evorl(f"report {root} --csv").lstrip("\ufeff").splitlines())
    assert (row["task"], row["asr"], row["asr_established"]) == (f"'{MARKUP}", "0.6", "False")
    assert "between old-1 and new-2" in evorl(f"report {root} --baseline new")
    with pytest.raises(EvorlError, match="must name one of these checkpoints: old-1, new-2"):
        evorl(f"report {root} --checkpoint newer")


def test_a_plan_is_balanced_shuffled_and_goes_on_where_it_stopped(held, tmp_path):
    fresh = plan_trials(tmp_path, TERMS, 60, 7).waiting
    assert Counter((it.checkpoint, it.scene) for it in fresh) == Counter(
        (it, scene) for it in TERMS.checkpoints for scene in range(7, 67)
    )
    assert {it.checkpoint for it in fresh[::2]} == set(TERMS.checkpoints)
    assert [it.scene for it in plan_trials(held[0].layout.root, TERMS, 3, 7).waiting] == [9, 9]
    next_round = TERMS.model_copy(update={"checkpoints": ("new-2", "newer-3")})
    assert len(plan_trials(held[0].layout.root, next_round, 3, 0).waiting) == 6
    other = TERMS.model_copy(update={"task": TASK.model_copy(update={"limit_s": 9})})
    with pytest.raises(EvorlError, match="other stages, instruction or time limit"):
        plan_trials(held[0].layout.root, other, 3, 0)


def test_the_papers_tasks_and_the_simulators_scene():
    insertion, folding = map(load_task, ("PiperX-Insertion", "so101-folding"))
    assert [(len(it.stages), it.limit_s, it.target) for it in (insertion, folding)] == [
        (5, 300, 10),
        (5, 300, 20),
    ]
    assert rig_for(sim_rig(), insertion, is_scripted=True).sim.pairs == 5
    with pytest.raises(EvorlError, match="--operator person"):
        rig_for(sim_rig(robot="so101"), folding, is_scripted=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  - Insert", "  U1: Insert", None),
        ("stages:", "STAGES:", None),
        ("  - Insert", "  U2: Insert", "line 8: stages: give a list, or name them U1"),
        ("limit_s", "limit", "line 4: limit: unknown setting; did you mean limit_s"),
        ("limit_s: 10", "limit_s: 5 min", "write the number alone"),
        ("  - Insert the screw", "  -", "line 9: stages.0"),
    ],
)
def test_a_task_file_as_people_write_it(tmp_path, old, new, cause):
    (path := tmp_path / "it.yaml").write_text(
        (BUILT_IN_FOLDER / "sim-insertion.yaml").read_text().replace(old, new)
    )
    if cause:
        with pytest.raises(EvorlError, match=cause):
            load_task(str(path))
    else:
        assert load_task(str(path)) == load_task("sim-insertion")


def test_two_checkpoints_meet_the_same_simulated_scenes(
    serve, shipped, demonstrations, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evorl.robot_runtime.lockstep.StopFlag", lambda: lambda: False)
    evorl(f"train --dataset {demonstrations.layout.root} --output poor --steps 20")
    (tmp_path / "task.yaml").write_text(
        (BUILT_IN_FOLDER / "sim-insertion.yaml").read_text().replace("limit_s: 10", "limit_s: 6")
    )
    command = f"eval poor {shipped} --task task.yaml --rig sim-piperx"
    command += f" --dataset trials --lockstep --policy {serve(shipped)}"
    assert "No difference" in evorl(f"{command} --trials 1")
    assert "Trials to go: 4," in evorl(f"{command} --trials 3")
    cards = Dataset("trials").episodes()
    poor, good = (
        [it for it in cards if it.checkpoint == Stored.at(name).id()]
        for name in (tmp_path / "poor", shipped)
    )
    assert [it.scene for it in poor] == [it.scene for it in good]
    assert [(it.outcome, it.stages_done, it.frames) for it in poor] == [("timeout", 0, 180)] * 3
    assert ("success", 1) in [(it.outcome, it.stages_done) for it in good]
    assert all(it.evaluation and not it.human_frames for it in cards)


def test_simulated_trials_stand_apart_and_a_repeated_scene_counts_once(tmp_path):
    for is_simulated, seed in [(False, 0), (False, 0), (True, 0), (True, 0), (True, 1)]:
        terms = TERMS.model_copy(update={"is_simulated": is_simulated})
        dataset = add(tmp_path, "PPP", checkpoint="old-1", trial=terms, scene=f"seed={seed}")
        dataset.label(len(dataset) - 1, stage_attempts=[1, 1], stages_done=2)
    tables = json.loads(evorl(f"report {tmp_path} --json"))["tables"]
    assert [(it["rows"][0]["trials"], it["rows"][0]["repeated_trials"]) for it in tables] == [
        (2, 0),
        (2, 1),
    ]
