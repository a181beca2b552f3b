"""Serves the operator's page. Nothing waits for it, and the run goes on without it."""

import asyncio
import time

from evorl.robot_runtime.console.board import Board
from evorl.robot_runtime.console.server import Console, Wires
from evorl.robot_runtime.nodes.base import RigNode
from evorl.robot_runtime.nodes.buttons import Buttons
from evorl.robot_runtime.say import say
from evorl.spec.record import read_record, write_record
from evorl.web.address import Address
from evorl.web.site import serving

POLL_S = 0.05


def main(node: RigNode) -> None:
    run, topics, board = node.run, node.topics, Board(node.run)
    address = read_record(Address, run.console_file)
    ticks = node.inbox(topics.tick, node.rig.fps, reliable=False)
    reports = node.inbox(topics.diagnostics, 100, reliable=False)
    images = {it: node.inbox(topics.image(it), 1, reliable=False) for it in node.rig.cameras}
    buttons = Buttons(node, lambda refusal: board.tell(refusal, time.monotonic_ns()))

    def fetch_images() -> None:
        board.shots |= {camera: shot for camera, inbox in images.items() for shot in inbox()}

    wires = Wires(
        buttons.press, node.sender(topics.console), node.sender(topics.steering), fetch_images
    )

    async def serve() -> None:
        async with serving(Console(board, wires, address).site, address):
            say(f"Console: {address.url}")
            write_record(run.console_file, address.model_copy(update={"opens_browser": False}))
            address.show()
            while not node.should_stop():
                for tick in ticks():
                    board.hear(tick)
                for report in reports():
                    board.note(*report)
                node.spin(0)
                node.report("")
                await asyncio.sleep(POLL_S)

    asyncio.run(serve())
