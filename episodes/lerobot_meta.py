"""The metadata that LeRobot v3.0 readers expect."""

import json
from pathlib import Path

import pyarrow as pa

from evorl.episodes.annotations import DatasetCard, Feature
from evorl.episodes.layout import DATA_PATH, EPISODES_PER_CHUNK, VIDEO_PATH, video_key
from evorl.episodes.statistics import Json, statistics
from evorl.episodes.video import CODEC, PIXEL_FORMAT, sample_pixels


def info(
    card: DatasetCard, features: dict[str, Feature], episodes: int, frames: int, tasks: int
) -> Json:
    fps = card.interface.fps
    columns = {
        name: {"dtype": it.dtype, "shape": [len(it.names) if it.names else 1], "names": it.names}
        for name, it in features.items()
    }
    formats = dict.fromkeys(card.image_sizes_px, (CODEC, PIXEL_FORMAT)) | card.video_formats
    videos = {
        video_key(camera): {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": {
                "video.height": height,
                "video.width": width,
                "video.codec": formats[camera][0],
                "video.pix_fmt": formats[camera][1],
                "video.is_depth_map": False,
                "video.fps": fps,
                "video.channels": 3,
                "has_audio": False,
            },
        }
        for camera, (width, height) in card.image_sizes_px.items()
    }
    return {
        "codebase_version": "v3.0",
        "robot_type": card.robot_type,
        "total_episodes": episodes,
        "total_frames": frames,
        "total_tasks": tasks,
        "chunks_size": EPISODES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": fps,
        "splits": {"train": f"0:{episodes}"},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH,
        "features": columns | videos,
    }


def tasks_table(tasks: list[str]) -> pa.Table:
    """LeRobot finds a prompt through pandas' index, which only this metadata declares."""
    kinds = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    pandas = {
        "index_columns": ["task"],
        "column_indexes": [],
        "columns": [
            {
                "name": name,
                "field_name": name,
                "pandas_type": kind,
                "numpy_type": dtype,
                "metadata": None,
            }
            for name, (kind, dtype) in kinds.items()
        ],
    }
    table = pa.table({"task_index": list(range(len(tasks))), "task": tasks})
    return table.replace_schema_metadata({"pandas": json.dumps(pandas)})


def episode_row(
    card: DatasetCard, episode: int, first_index: int, frames: int, task: str, stats: Json
) -> Json:
    chunk, file = divmod(episode, EPISODES_PER_CHUNK)
    row: Json = {
        "episode_index": episode,
        "tasks": [task],
        "length": frames,
        "dataset_from_index": first_index,
        "dataset_to_index": first_index + frames,
    }
    videos = [f"videos/{video_key(camera)}" for camera in card.image_sizes_px]
    for folder in ("data", "meta/episodes", *videos):
        row |= {f"{folder}/chunk_index": chunk, f"{folder}/file_index": file}
    for folder in videos:
        row |= {
            f"{folder}/from_timestamp": 0.0,
            f"{folder}/to_timestamp": frames / card.interface.fps,
        }
    for name, figures in stats.items():
        row |= {f"stats/{name}/{figure}": value for figure, value in figures.items()}
    return row


def video_statistics(path: Path, frames: int) -> Json:
    return statistics(sample_pixels(path) / 255, (3, 1, 1), frames)
