"""The operator's keys and running commentary. It needs only a terminal, so it works over SSH."""

import os
import select
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evorl.robot_runtime.narrator import KEY_HELP, Narrator, keys_in, pedal_help, trial_help
from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.nodes.buttons import Buttons
from evorl.robot_runtime.say import say
from evorl.robot_runtime.sounds import Cues, Speaker

POLL_S = 0.05


@contextmanager
def _keyboards() -> Iterator[list[int]]:
    """The terminal, if this run is in front on one. The launcher passes on no standard input."""
    try:
        keys = os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        keys = None
    if keys is None or os.tcgetpgrp(keys) != os.getpgrp():
        yield []
        return
    settings = termios.tcgetattr(keys)
    tty.setcbreak(keys)
    # Ctrl-S would freeze the output, and with it the keys.
    input_flags, *rest = termios.tcgetattr(keys)
    termios.tcsetattr(keys, termios.TCSANOW, [input_flags & ~termios.IXON, *rest])
    try:
        yield [keys]
    finally:
        with suppress(termios.error):  # the terminal may have gone
            termios.tcsetattr(keys, termios.TCSAFLUSH, settings)


def main(node: RigNode) -> None:
    task = node.run.trials.terms.task if node.run.trials else None
    narrator, buttons = Narrator(task), Buttons(node, say)
    ticks = node.inbox(node.topics.tick, node.rig.fps)
    cues, speaker = Cues(), Speaker(node.run.sockets) if node.rig.sounds else None
    heard_s = None
    with _keyboards() as keyboards:
        services = f"ros2 service call {node.rig.namespace}/pause std_srvs/srv/Trigger"
        say(
            KEY_HELP
            if keyboards
            else f"No terminal, so no keys. Use the services, as in: {services}"
        )
        for line in pedal_help(node.rig, has_policy=node.run.policy_drives):
            say(line)
        for line in trial_help(task) if task else []:
            say(line)
        while not node.should_stop():
            for keyboard in select.select(keyboards, [], [], POLL_S)[0]:
                typed = b""
                with suppress(OSError):
                    typed = os.read(keyboard, 64)
                if not typed:  # the terminal was closed
                    return
                for event in keys_in(typed):
                    buttons.press(event)
            for tick in ticks():
                heard_s = time.monotonic()
                for line in narrator.lines(tick):
                    say(node.run.blinded(line))
                if speaker and (cue := cues.cue(tick)):
                    speaker.play(cue)
            if heard_s and time.monotonic() - heard_s > node.rig.control.device_loss_s:
                say("Fault: the arbiter has gone silent. Each arm holds by itself.")
                heard_s = None
                if speaker:
                    speaker.play("fault")
            node.spin(0)
            node.report("" if buttons.are_connected else "its keys are not connected yet")
