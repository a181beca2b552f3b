"""The scene and the scripted operator, in lockstep through the real drivers and arbiter."""

import mujoco
import numpy as np
import pytest

from benchmarks.paper.figures import steps_deg
from evorl.robot_runtime.collection import Collection
from evorl.robot_runtime.lockstep import run_lockstep
from evorl.robot_runtime.recorder import Recorder
from evorl.sim.piperx.layout import draw_layout
from evorl.sim.piperx.scene import SCREW_TIP_M, SLEEVE_MOUTH_M
from evorl.sim.piperx.world import Fit, Insertion
from evorl.sim.poses import Reach, difference, pose
from evorl.sim.robots import new_world
from evorl.spec.errors import PolicyError
from evorl.spec.rig import Scene
from evorl.spec.tick import Chunk
from tests.rigs import TASK, sim_rig


def collect(root, episodes, policy=None, corrects=True, seed=0, robot="piperx", arms=None, **scene):
    how = {"seed": seed, "evaluation": scene.pop("evaluation", False)}
    rig = sim_rig(size_px=(64, 48), robot=robot, arms=arms or {}, sim=scene)
    collection = Collection(rig, root, TASK, episodes=episodes, lockstep=True, **how)
    run = collection.run.model_copy(update={"policy": policy and "in this process"})
    run_lockstep(run, Recorder(run), policy, corrects=corrects)
    collection.finish()
    return collection.dataset


def standing_still(request, _jpegs):
    target = request.prefix[0] if request.prefix else request.state
    return Chunk(
        number=request.number, epoch=request.epoch, checkpoint="still", actions=[target] * 50
    )


@pytest.mark.parametrize(
    ("scene", "episodes"),
    [
        ({"pairs": 5, "parts_start": "table"}, 2),
        ({"pairs": 2, "parts_start": "grippers", "clearance_mm": 6}, 1),
        ({"clearance_mm": 1}, 3),
        ({"robot": "so101"}, 3),
    ],
)
def test_the_scripted_operator_completes_the_task(tmp_path, scene, episodes):
    cards = collect(tmp_path, episodes, **scene).episodes()
    assert [(card.outcome, card.operator) for card in cards] == [("success", "scripted")] * episodes


@pytest.mark.parametrize(
    ("robot", "absent", "robot_type", "first_joint"),
    [
        ("piperx", "left", "piperx", "joint_1.pos"),
        ("so101", "right", "so_follower", "shoulder_pan.pos"),
    ],
)
def test_one_pair_records_under_lerobots_names(tmp_path, robot, absent, robot_type, first_joint):
    dataset = collect(tmp_path, 1, robot=robot, arms={absent: None})
    names = list(dataset.card.interface.joint_units)
    assert (dataset.card.robot_type, names[0], names[-1]) == (
        robot_type,
        first_joint,
        "gripper.pos",
    )
    assert dataset.columns(0)["action"].shape[1] == len(names)
    assert dataset.episode(0).outcome == "success"


@pytest.mark.parametrize("robot", ["piperx", "so101"])
def test_the_scripted_operator_rescues_a_policy_that_fails_alone(tmp_path, robot):
    (alone,) = collect(tmp_path / "alone", 1, standing_still, False, robot=robot).episodes()
    (helped,) = collect(tmp_path / "helped", 1, standing_still, robot=robot).episodes()
    assert (alone.kind, alone.outcome) == ("autonomous", "failure")
    assert (helped.kind, helped.outcome, helped.takeovers) == ("intervention", "success", 2)


@pytest.mark.parametrize("side_step_deg", [-8, 6])
def test_the_scripted_operator_recovers_from_a_policy_that_overshoots(tmp_path, side_step_deg):
    goal, epochs = np.array([side_step_deg, 80, -49, 28, 0, 0, 15, 0, 82, -50, 27, 0, 0, 15]), set()

    def overshooting_once(request, jpegs):
        chunk = standing_still(request, jpegs)
        epochs.add(request.epoch)
        reach = np.arange(50)[:, None] * 0.3 * (len(epochs) == 1)
        actions = chunk.actions + np.clip(goal - chunk.actions, -reach, reach)
        return chunk.model_copy(update={"actions": actions.tolist()})

    (card,) = collect(tmp_path, 1, overshooting_once).episodes()
    assert (card.kind, card.outcome) == ("intervention", "success")


@pytest.mark.parametrize("is_fallible", [False, True])
def test_only_a_fallible_operator_hesitates_and_misses_and_still_it_succeeds(
    tmp_path, monkeypatch, is_fallible
):
    misses, progress = [], Insertion.progress

    def watched(world):
        if seen := progress(world):
            misses.append(seen.has_missed)
        return seen

    monkeypatch.setattr(Insertion, "progress", watched)
    dataset = collect(tmp_path, 1, seed=500_020, fallible_operator=is_fallible)
    actions = dataset.columns(0)["action"][5:-15]
    stands_still = (np.abs(actions[5:] - actions[:-5]).max(axis=1) < 0.05).any()
    assert dataset.episode(0).outcome == "success"
    assert (stands_still, any(misses)) == (is_fallible, is_fallible)


@pytest.mark.parametrize(("delay_s", "ticks"), [(0, 1), (0.3, 9)])
def test_chunks_come_after_the_rigs_delay_and_the_benchmark_finds_their_seams(
    tmp_path, monkeypatch, delay_s, ticks
):
    def one_degree_further(request, jpegs):
        chunk = standing_still(request, jpegs)
        return chunk.model_copy(update={"actions": (chunk.actions + np.eye(14)[5]).tolist()})

    monkeypatch.setattr("evorl.sim.operator.UNAIDED_SECONDS_PER_REPEAT", 2)
    dataset = collect(tmp_path, 1, one_degree_further, False, lockstep_delay_s=delay_s)
    columns = dataset.columns(0)
    turned = columns["policy_target"][columns["policy_target_valid"], 5]
    assert np.flatnonzero(np.diff(turned))[:2].tolist() == [9 + ticks, 19 + ticks]
    seams, others = steps_deg(tmp_path, sim_rig(sim={"lockstep_delay_s": delay_s}))
    assert (seams.value, others.value) == pytest.approx((1, 0), abs=1e-4)


def test_sparse_trials_show_the_policy_the_same_and_spare_a_collection(tmp_path, monkeypatch):
    def trial(name, looks_back=False, **settings):
        seen, rendered = [], []
        monkeypatch.setattr(Recorder, "add_image", lambda *it: rendered.append(add_image(*it)))

        def looking(request, jpeg_at):
            for moment in [*request.earlier * looks_back, request]:
                seen.extend(jpeg_at(*it) for it in moment.image_stamps_ns.items())
            chunk = standing_still(request, jpeg_at)
            return chunk.model_copy(update={"actions": (chunk.actions + np.eye(14)[0]).tolist()})

        collect(tmp_path / name, 1, looking, False, **settings)
        return seen, len(rendered)

    add_image = Recorder.add_image
    monkeypatch.setattr("evorl.sim.operator.UNAIDED_SECONDS_PER_REPEAT", 2)
    whole, images = trial("collected", sparse_trials=True)
    sparse, few_images = trial("tried", sparse_trials=True, evaluation=True)
    assert sparse == whole
    assert few_images < images / 5
    with pytest.raises(PolicyError, match="earlier frames"):
        trial("refused", looks_back=True, sparse_trials=True, evaluation=True)


def test_a_seed_repeats_and_a_resumed_dataset_goes_on_to_the_next(tmp_path):
    once = collect(tmp_path / "once", 1, seed=7).columns(0)["action"]
    collect(tmp_path / "twice", 1, seed=7)
    twice = collect(tmp_path / "twice", 1, seed=7)
    assert (twice.columns(0)["action"] == once).all()
    assert np.abs(twice.columns(1)["action"][0] - once[0]).max() > 1
    assert [card.scene[-6:] for card in twice.episodes()] == ["seed=7", "seed=8"]


@pytest.mark.parametrize(("miss_mm", "fits"), [(0, True), (2.7, True), (3.4, False), (20, False)])
def test_the_clearance_is_what_the_contacts_allow(miss_mm, fits):
    world, layout = new_world(sim_rig(), seed=0), draw_layout(Scene(), 0)
    layout.parts["left"][0] = pose(z_m=0.4)
    layout.parts["right"][0] = pose(
        SLEEVE_MOUTH_M + SCREW_TIP_M - 0.025, miss_mm / 1000, 0.4, np.pi
    )
    world.pin_parts(layout)
    world.advance(0.003)
    assert (world.data.ncon == 0 and world.next_pair() is None) == fits


@pytest.mark.parametrize(
    ("gap_mm", "miss_mm", "is_alarming"),
    [(30, 20, False), (14, 5, False), (14, 6, True), (3, 3, False), (3, 4, True)],
)
def test_the_operator_sees_a_miss_coming(monkeypatch, gap_mm, miss_mm, is_alarming):
    world = new_world(sim_rig(), seed=0)
    monkeypatch.setattr(world, "fit", lambda _: Fit(-gap_mm / 1000, (0, miss_mm / 1000)))
    assert (world.progress().is_about_to_miss, world.progress().has_missed) == (is_alarming, False)


@pytest.mark.parametrize("robot", ["piperx", "so101"])
def test_the_operators_kinematics_agree_with_the_physics(robot):
    world = new_world(sim_rig(robot=robot), seed=3)
    mujoco.mj_kinematics(world.model, world.data)
    for side in ("left", "right"):
        reach = Reach(world.KINEMATICS, side, world.bodies[f"{side}_follower"].position[:-1])
        assert np.abs(difference(reach.grip, world.grip_pose(side))).max() < 1e-4
