"""The training reader, against reading everything in order."""

import os
import pickle
import shutil

import numpy as np
import pytest

from evorl.episodes import subsets
from evorl.episodes.dataset import Dataset
from evorl.episodes.reader import FrameReader, Selection
from evorl.episodes.video import VideoReader, VideoWriter
from evorl.spec.errors import DatasetError
from evorl.spec.images import encode_jpeg
from evorl.spec.views import View
from tests.episodes import dialects
from tests.episodes.takes import corrected_take, record

IMPORT = "import {} {} --units radians --kind demonstration --outcome success"


@pytest.fixture
def datasets(cli, tmp_path):
    """A recording, and an import with B-frames, another size and just one of its cameras."""
    recorded = record(corrected_take(), tmp_path / "recorded")
    cli(IMPORT, dialects.eva(tmp_path / "source", fps=30), tmp_path / "imported")
    return [Dataset(tmp_path / "imported"), recorded]


def everything_in_order(datasets):
    return [
        (state, action, source, card.instruction, image)
        for dataset in datasets
        for card in dataset.episodes()
        for columns in [dataset.columns(card.episode_index)]
        for state, action, source, image in zip(
            columns["observation.state"],
            columns["action"],
            columns["control_source"],
            dataset.images(card.episode_index, "camera_top"),
            strict=True,
        )
    ]


def test_any_index_in_any_order_gives_its_own_frame(datasets, monkeypatch):
    monkeypatch.setattr("evorl.episodes.reader.OPEN_VIDEOS", 2)
    reader, expected = FrameReader(datasets), everything_in_order(datasets)
    assert len(reader) == len(expected) == 34 + 54
    for index in [*range(len(reader)), *np.random.default_rng(0).integers(len(reader), size=300)]:
        frame, (state, action, source, task, image) = reader[index], expected[index]
        assert (frame.state.tolist(), frame.action.tolist()) == (state.tolist(), action.tolist())
        assert (frame.source, frame.task) == (source, task)
        assert (frame.images["camera_top"] == image).all()
    with pytest.raises(IndexError):
        reader[len(reader)]
    assert (pickle.loads(pickle.dumps(reader))[40].images["camera_top"] == expected[40][4]).all()


def test_joints_bind_by_name_and_a_misfit_is_named(datasets):
    interface = datasets[0].card.interface
    backwards = interface.model_copy(
        update={"joint_units": dict(reversed(interface.joint_units.items()))}
    )
    assert (
        FrameReader(datasets, backwards)[3].state.tolist()
        == FrameReader(datasets)[3].state.tolist()[::-1]
    )
    with pytest.raises(DatasetError, match="imported has no camera camera_wrist_left"):
        FrameReader(datasets[::-1])


@pytest.mark.parametrize(("size_px", "tolerance"), [(32, 0), (224, 2)])
def test_the_cache_gives_the_same_pictures_without_the_videos_being_read(
    datasets, tmp_path, monkeypatch, size_px, tolerance
):
    expected = np.array(
        [[View.square(size_px).of(it[4])] for it in everything_in_order(datasets)], int
    )
    reader, indices = FrameReader(datasets, view=View.square(size_px)), np.arange(len(expected))
    assert (reader.images(indices) == expected).all()
    assert len(list(reader.cache_images(tmp_path / "cache", reader.select()))) == 4
    monkeypatch.delattr(VideoReader, "image")
    monkeypatch.delattr(Dataset, "images")
    again = FrameReader(datasets, view=View.square(size_px))
    list(again.cache_images(tmp_path / "cache", again.select()))
    assert np.abs(again.images(indices) - expected).mean(axis=(1, 2, 3, 4)).max() <= tolerance


def test_a_selection_draws_only_its_frames_and_chunks_stay_inside_their_runs(datasets):
    datasets[1].label(0, excluded=[(27, 29)])
    reader = FrameReader(datasets)
    corrections = reader.select(subsets.corrections)
    assert set(corrections.draw(np.random.default_rng(0), 200) - 34) == {25, 26, 29, 30, 31, 32, 33}
    actions, valid = reader.chunks(np.array([34 + 25, 34 + 29]), 4, corrections)
    recorded = datasets[1].columns(0)["action"]
    assert valid.tolist() == [[True, True, False, False], [True] * 4]
    assert (actions == recorded[[[25, 26, 26, 26], [29, 30, 31, 32]]]).all()


def test_frames_an_hour_into_a_video_are_found_by_number(tmp_path):
    video = VideoWriter(tmp_path / "long.mp4", (16, 16), 30)
    for frame in range(108_010):
        level = 20 + 20 * (frame - 108_000)
        video.write(
            encode_jpeg(np.full((16, 16, 3), level, np.uint8)) if frame >= 108_000 else None
        )
    video.close()
    reader = VideoReader(tmp_path / "long.mp4", 30)
    assert [reader.image(108_000 + it).mean() for it in (9, 0, 4)] == pytest.approx(
        [200, 20, 100], abs=3
    )
    with pytest.raises(DatasetError, match="has no frame 108010"):
        reader.image(108_010)


def test_a_copy_made_while_recording_gives_its_complete_episodes(cli, tmp_path):
    """rsync walks the folders in turn, so each may be from before or after an episode's arrival."""
    for name, takes in (("before", 1), ("after", 3)):
        for number in range(takes):
            record(corrected_take(), tmp_path / name, id=str(number))
    parts = [
        "data",
        "meta/info.json",
        "meta/rwrl",
        *(f"videos/{it.name}" for it in (tmp_path / "after/videos").iterdir()),
    ]
    for old in (None, *parts):
        copy = shutil.copytree(tmp_path / "after", tmp_path / "copy")
        if old and (copy / old).is_dir():
            shutil.rmtree(copy / old)
            shutil.copytree(tmp_path / "before" / old, copy / old)
        elif old:
            shutil.copy(tmp_path / "before" / old, copy / old)
        reader = FrameReader([Dataset(copy)])
        assert len(reader) == 54 * (1 if old else 3)
        assert len(reader[len(reader) - 1].images) == 3
        if old and "info" not in old:
            assert "2 more episodes with files missing" in cli("info {}", copy)
            with pytest.raises(DatasetError, match="a copy that is not finished"):
                record(corrected_take(), copy, id="9")
        shutil.rmtree(copy)


def test_a_bounded_cache_drops_the_least_recently_wanted_and_changes_no_pixel(datasets, tmp_path):
    reader = FrameReader(datasets, view=View.square(224))
    edges, indices = reader.first_indices, np.arange(len(reader))

    def cached(episodes, max_bytes):
        episodes = np.array(episodes)
        list(
            reader.cache_images(
                tmp_path, Selection(edges[episodes], edges[episodes + 1]), max_bytes
            )
        )
        return {path.name: path.stat().st_size for path in tmp_path.glob("*.frames")}

    cached([0, 1, 2, 3], 1e9)
    expected = reader.images(indices)
    assert cached([0], 0) == {}
    (oldest,) = cached([1], 1e9)
    os.utime(tmp_path / oldest, (0, 0))
    full = sum(cached([2, 3], 1e9).values())
    after = cached([0], full)
    assert (len(after), oldest in after, sum(after.values()) <= full) == (3, False, True)
    assert 0 < sum(cached([0, 1, 2, 3], full / 2).values()) <= full / 2
    assert (reader.images(indices) == expected).all()
