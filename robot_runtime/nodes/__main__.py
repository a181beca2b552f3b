"""Starts one node: `python -m evorl.robot_runtime.nodes KIND RUN_FILE DEVICE --ros-args ...`."""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path

from evorl.spec.errors import EvorlError
from evorl.spec.lifetime import RIG_STOP_SIGNALS, StopFlag, claim_real_time

REAL_TIME_PRIORITY = {"pedal": 12, "arbiter": 11, "arm": 10}
NICENESS = {"recorder": 5}


def main() -> None:
    # Before the slow imports, which Ctrl-C may interrupt.
    should_stop = StopFlag(RIG_STOP_SIGNALS, with_parent=True)

    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from evorl.robot_runtime.nodes.base import RigNode
    from evorl.robot_runtime.processes import with_deadline
    from evorl.robot_runtime.run import Run

    kind, run_file, device = sys.argv[1:4]
    run = Run.model_validate_json(Path(run_file).read_bytes())
    module = import_module(f"evorl.robot_runtime.nodes.{kind}")
    os.nice(NICENESS.get(kind, 0))
    if kind in REAL_TIME_PRIORITY:
        claim_real_time(REAL_TIME_PRIORITY[kind])
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = RigNode(run, device, with_deadline(should_stop))
    gc.freeze()  # a full collection would otherwise walk every imported module in mid-tick
    try:
        module.main(node)
    except EvorlError as error:
        sys.exit(f"Error: {error}")
    finally:
        node.destroy_node()
        rclpy.shutdown()


if __name__ == "__main__":
    main()
