"""Record on a PiperX rig: `ros2 launch evorl piperx_collect.launch.py rig:=... policy:=...`."""

from launch import LaunchDescription

from evorl.robot_runtime.launching import describe_launch


def generate_launch_description() -> LaunchDescription:
    return describe_launch("piperx")
