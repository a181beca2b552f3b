"""Record on an SO-101 rig: `ros2 launch evorl so101_collect.launch.py rig:=... policy:=...`."""

from launch import LaunchDescription

from evorl.robot_runtime.launching import describe_launch


def generate_launch_description() -> LaunchDescription:
    return describe_launch("so101")
