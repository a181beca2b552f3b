"""The console's sockets. A tab is sent a view only when it asks, so a stalled one costs nothing."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress
from threading import Thread
from typing import Literal, NamedTuple

from aiohttp import WSMsgType, web
from pydantic import Field, ValidationError

from evorl.policy_server.client import SWAP_TIMEOUT_S, Link
from evorl.robot_runtime.arbiter import CONSOLE_GONE
from evorl.robot_runtime.console.board import Board
from evorl.spec.control import Event
from evorl.spec.errors import EvorlError
from evorl.spec.record import Record
from evorl.spec.source import CheckpointSource
from evorl.spec.tick import NS_PER_S, PedalReading, Steering
from evorl.web.address import Address
from evorl.web.site import new_site

MAX_TABS, MAX_MESSAGE_BYTES = 32, 16 << 10
VIEW_PERIOD_S = 1 / 15
MAX_MESSAGES_PER_S = 200
PING_S = 20


class Wires(NamedTuple):
    """To the rest of the run."""

    press: Callable[[Event], None]
    hold: Callable[[PedalReading], None]
    steer: Callable[[Steering], None]
    fetch_images: Callable[[], None]


class Request(Record):
    seen_ms: float = 0  # the stamp of the last state that the tab had
    view: Literal["state", "images"] | None = None
    press: Event | None = None
    # Sent over and over while it is held. A tab that loses the keyboard has `lost` it.
    takeover: Literal["held", "released", "lost"] | None = None
    steer: Steering | None = None
    swap: str | None = Field(default=None, min_length=1, max_length=4096)
    roll_back: bool = False


class Console:
    def __init__(self, board: Board, wires: Wires, address: Address) -> None:
        self._board, self._wires = board, wires
        self._tabs: set[web.WebSocketResponse] = set()
        self._holder: web.WebSocketResponse | None = None
        self._held_ns = 0
        self._change: Thread | None = None
        self.site = new_site(address, "console.html")
        self.site.router.add_get("/socket", self._serve)

    async def _serve(self, request: web.Request) -> web.WebSocketResponse:
        if len(self._tabs) >= MAX_TABS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_TABS} tabs are open already.")
        tab = web.WebSocketResponse(
            compress=False, max_msg_size=MAX_MESSAGE_BYTES, heartbeat=PING_S
        )
        await tab.prepare(request)
        self._tabs.add(tab)
        wanted: asyncio.Queue[str] = asyncio.Queue(1)
        showing = asyncio.create_task(self._show(tab, wanted))
        try:
            async for message in tab:
                if message.type is not WSMsgType.TEXT:
                    break
                asked = Request.model_validate_json(message.data)
                if asked.view and wanted.empty():
                    wanted.put_nowait(asked.view)
                self._obey(tab, asked)
                await asyncio.sleep(1 / MAX_MESSAGES_PER_S)
        except ValidationError:
            pass
        finally:
            showing.cancel()
            self._tabs.discard(tab)
            self._take_over(tab, "lost")
        await tab.close()
        return tab

    async def _show(self, tab: web.WebSocketResponse, wanted: "asyncio.Queue[str]") -> None:
        board, sent_ns = self._board, dict[str, int]()
        with suppress(ConnectionError):
            await tab.send_json({"setting": board.setting()})
            while True:
                if await wanted.get() == "images":
                    self._wires.fetch_images()
                    for place, camera in enumerate(board.run.rig.cameras):
                        shot = board.shots.get(camera)
                        if shot and shot.stamp_ns != sent_ns.get(camera):
                            sent_ns[camera] = shot.stamp_ns
                            await tab.send_bytes(bytes([place]) + shot.jpeg)
                now_ns = time.monotonic_ns()
                await tab.send_json({"state": board.state(now_ns), "stamp_ms": now_ns / 1e6})
                await asyncio.sleep(VIEW_PERIOD_S)

    def _obey(self, tab: web.WebSocketResponse, asked: Request) -> None:
        """A stalled link delivers old keys when they may mean something else. Only stops count."""
        now_ns = time.monotonic_ns()
        is_late = (
            now_ns - asked.seen_ms * 1e6 > self._board.run.rig.control.device_loss_s * NS_PER_S
        )
        if is_late and asked.press is not Event.PAUSE:
            if asked.takeover:
                self._take_over(tab, "lost")
            if asked.press or asked.swap or asked.roll_back:
                self._board.tell("Ignored: a key that came too late. Check the network.", now_ns)
            return
        if asked.takeover:
            self._take_over(tab, asked.takeover)
        if asked.press:
            self._wires.press(asked.press)
        if asked.steer and asked.steer.side in self._board.setting()["steerable_sides"]:
            self._wires.steer(asked.steer)
        if asked.swap or asked.roll_back:
            self._begin_change(asked.swap)

    def _take_over(self, tab: web.WebSocketResponse, key: str) -> None:
        """One tab has it at a time. Whatever ends its hold but a release pauses the rig."""
        now_ns, run = time.monotonic_ns(), self._board.run
        if now_ns - self._held_ns > run.rig.control.device_loss_s * NS_PER_S:
            self._holder = None  # and the arbiter has paused by itself
        is_new = key == "held" and self._holder is None
        if not (run.policy_drives and (is_new or self._holder is tab)):
            return
        self._holder, self._held_ns = tab if key == "held" else None, now_ns
        if key == "lost":
            self._wires.press(Event.PAUSE)
            self._board.tell(CONSOLE_GONE, now_ns)
        else:
            self._wires.hold(PedalReading(stamp_ns=now_ns, pressed=key == "held"))

    def _begin_change(self, checkpoint: str | None) -> None:
        run, tick = self._board.run, self._board.tick
        refusals = {
            "this run has no policy": not run.policy,
            "an evaluation sets its own checkpoints": run.trials,
            "finish the episode first": tick and tick.take,
            "another is still loading": self._change and self._change.is_alive(),
        }
        if refusal := next((it for it, applies in refusals.items() if applies), None):
            self._board.tell(f"Refused (swap): {refusal}.", time.monotonic_ns())
        else:
            self._board.tell("Loading the checkpoint.", time.monotonic_ns())
            # A daemon, so that a long load does not hold up the run's end.
            self._change = Thread(target=self._swap, args=[checkpoint], daemon=True)
            self._change.start()

    def _swap(self, checkpoint: str | None) -> None:
        run = self._board.run
        try:
            with closing(Link(run.policy or "", run.key)) as link:
                link.describe(None, timeout_s=5)
                source = checkpoint and CheckpointSource(location=checkpoint)
                made = (
                    link.swap(source, SWAP_TIMEOUT_S) if source else link.roll_back(SWAP_TIMEOUT_S)
                )
            notice = f"The next episode uses {made.checkpoint}."
        except EvorlError as error:
            notice = f"Refused (swap): {str(error).rstrip('.')}."
        self._board.tell(notice, time.monotonic_ns())
