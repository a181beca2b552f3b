"""Each flaw that `evorl dataset check` looks for, put into a recording that is otherwise clean."""

import json
import shutil

import numpy as np
import pytest

from evorl.episodes.dataset import Dataset
from evorl.spec.control import Event
from evorl.spec.images import encode_jpeg
from tests.episodes.takes import SIZE_PX, feed, jpeg_of, published, recorder_for
from tests.robot_runtime.bench import Bench


def take(
    root, *, idle=0, slow=1.0, gap_at=None, turn_deg=0.5, policy=None, image=jpeg_of, silent=()
):
    bench = Bench(has_policy=bool(policy), size_px=SIZE_PX, control={"device_loss_s": 5}).reach(
        "reset"
    )
    bench.policy = policy
    bench.step(Event.START)
    for frame in range(idle + 90):
        bench.leader[[0, 7]] += turn_deg * (frame >= idle) * (not policy)
        bench.now_ns += round((slow - 1) * 1e9 / 30) + 100_000_000 * (frame == gap_at)
        bench.silent = set(silent) if 30 < frame < 70 else set()
        bench.step()
    bench.step(Event.SUCCESS)
    feed(recorder_for(bench, root, policy=policy and "server"), bench.ticks, image=image)
    return published(root)


def flaws(cli, root, status=0):
    return [
        (it["kind"], it["text"])
        for it in json.loads(cli("check {} --json", root, status=status))["flaws"]
    ]


def still_picture(_tick_index):
    return encode_jpeg(np.random.default_rng(0).integers(255, size=(48, 64, 3), dtype=np.uint8))


def runaway(request):
    start = np.array(request.prefix[0] if request.prefix else request.state)
    return [
        (start + np.eye(14)[1] * 0.1 * step + np.eye(14)[3] * 200 * (not request.prefix)).tolist()
        for step in range(50)
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, []),
        ({"slow": 1.015}, []),
        ({"slow": 1.03}, [("drift", "it ran at 29.1 fps, not 30")]),
        ({"gap_at": 40}, [("gap", "1 in all; the longest is 133 ms before frame 41")]),
        ({"idle": 60}, [("idle", "nothing moves for the first 2.0 s, up to frame 60")]),
        ({"turn_deg": 0, "image": still_picture}, [("idle", "the arms never move")]),
        ({"silent": ["camera_top"]}, [("frozen", "camera_top does not change in frames 32..71")]),
        ({"turn_deg": 3}, [("clipping", "left_joint_1.pos is at its limit in 45% of frames")]),
    ],
)
def test_what_would_train_badly_is_listed_and_is_not_damage(cli, tmp_path, options, expected):
    take(tmp_path, **options)
    assert flaws(cli, tmp_path) == expected


def test_a_camera_that_sends_one_picture_while_the_arms_move_is_frozen(cli, tmp_path):
    take(tmp_path, image=still_picture)
    assert [(kind, text.split()[0]) for kind, text in flaws(cli, tmp_path)] == [
        ("frozen", camera) for camera in Dataset(tmp_path).card.interface.cameras
    ]


def test_a_policy_that_the_limits_hold_back_is_clipped(cli, tmp_path):
    take(tmp_path, policy=runaway)
    assert flaws(cli, tmp_path)[0][1].startswith("left_joint_4.pos is short of the policy's target")


def test_labels_bring_flaws_on_and_put_them_away(cli, tmp_path):
    dataset = take(tmp_path, idle=60, gap_at=20)
    dataset.label(0, outcome=None, trim=(55, 151))
    assert [kind for kind, _ in flaws(cli, tmp_path)] == ["unlabelled"]
    assert (
        cli("check {}", tmp_path).splitlines()[-1] == "Checked 1 episode: 1 unlabelled. No damage."
    )
    dataset.label(0, discarded=True, trim=None)
    assert flaws(cli, tmp_path) == []


def scramble(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 300] = bytes(range(100, 250)) * 2
    path.write_bytes(content)


def test_any_file_that_is_missing_cut_or_swapped_is_damage(cli, tmp_path):
    layout = take(tmp_path / "a").layout
    other = take(tmp_path / "b", idle=3).layout
    video, table = layout.video("camera_top", 0), layout.data(0)
    files = video, table, layout.episode_row(0), layout.episode_card(0), layout.tasks, layout.stats
    spoilers = [(path, path.unlink, "missing") for path in files]
    spoilers += [
        (it, lambda it=it: it.write_bytes(it.read_bytes()[:-60]), "damaged") for it in files[1:]
    ]
    spoilers += [
        (video, lambda: video.write_bytes(video.read_bytes()[:2000]), "damaged"),
        (video, lambda: scramble(video), "damaged"),
        (video, lambda: shutil.copy(other.video("camera_top", 0), video), "damaged"),
        (table, lambda: shutil.copy(other.data(0), table), "damaged"),
    ]
    for path, spoil, kind in spoilers:
        whole = path.read_bytes()
        spoil()
        ((found, text),) = flaws(cli, layout.root, status=1)
        assert (found, str(path) in text) == (kind, True)
        path.write_bytes(whole)
