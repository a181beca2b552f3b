"""Packaging for pip and for colcon, which cannot read a [project] table."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="evorl",
    version="0.1.0",
    description="Improve a robot policy on real arms: run it, correct it, record it, train it",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["evorl", "evorl.*"]),
    package_data={
        "evorl": [
            "py.typed",
            "rigs/*.yaml",
            "checkpoints/*/*",
            "robot_runtime/*.xml",
            "tasks/*.yaml",
            "web/static/*",
        ]
    },
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/evorl"]),
        ("share/evorl", ["package.xml"]),
        ("share/evorl/launch", [str(path) for path in Path("launch").glob("*.launch.py")]),
    ],
    install_requires=[
        "aiohttp>=3.10",
        "av>=15",
        "mcap>=1.2",
        "msgpack>=1.0",
        "numpy>=1.24",
        "opencv-python-headless>=4.8",
        "pyarrow>=15",
        "pydantic>=2.8",
        "python-can>=4.4",
        "pyyaml>=6",
        "pyzmq>=25",
        "rich>=13",
        "rustypot>=1.13.1,<2",
        "typer>=0.16",
    ],
    extras_require={
        "hub": ["huggingface-hub>=0.30"],
        "learn": [
            "accelerate>=1.10",
            "safetensors>=0.6",
            "tensorboard>=2.16",
            "tokenizers>=0.20",
            "torch>=2.7",
            "transformers>=4.50",
        ],
        "realsense": ["pyrealsense2>=2.55"],
        "sim": ["mujoco>=3.3"],
        "ros": [
            "ros-diagnostic-msgs",
            "ros-rclpy[fastrtps]",
            "ros-sensor-msgs",
            "ros-std-msgs",
            "ros-std-srvs",
        ],
        "lerobot": ["lerobot[dataset,diffusion,feetech,pi,smolvla]>=0.7,<0.8"],
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "piper-sdk",
            "playwright",
            "psutil",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "ruff",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["evorl = evorl.cli.app:main"]},
)
