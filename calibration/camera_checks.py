"""Checks of a rig's cameras: all streaming together, and each showing what it used to."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

from evorl.calibration.feeds import Feed, watch
from evorl.calibration.findings import Finding, failure, ok, warning
from evorl.calibration.store import Store
from evorl.calibration.views import compare
from evorl.drivers.devices import Devices
from evorl.spec.errors import DeviceError
from evorl.spec.rig import Rig

LEAST_RATE_SHARE = 0.95
WINDOWS = 4  # the first frames of a stream are often slow
RECOGNISED = 0.35
CLEARLY_BETTER = 0.15
MAX_SHIFT_SHARE = 0.02
_FREE_THE_CAMERA = (
    "give it a USB controller of its own, a smaller size, or more light or a fixed `exposure_ms`"
)
_FREE_THE_CPU = "close other programs so that it can render, or set `fps: 15` in the rig file"
_RENEW = "or keep the new view with `evorl calibrate --only views`"


def watch_rig(devices: Devices) -> AbstractContextManager[dict[str, Feed]]:
    return watch({name: partial(devices.camera, name) for name in devices.rig.cameras})


def check_cameras(devices: Devices, window_s: float, at_rest: bool) -> list[Finding]:
    """`at_rest` is whether the wrist cameras are where they were for their stored views."""
    rig = devices.rig
    with watch_rig(devices) as feeds:
        least_hz = LEAST_RATE_SHARE * rig.fps
        for _ in range(WINDOWS):
            since_ns = time.monotonic_ns()
            time.sleep(window_s)
            rates_hz = {name: feed.rate_hz(since_ns) for name, feed in feeds.items()}
            if all(feed.problem or rates_hz[name] >= least_hz for name, feed in feeds.items()):
                break
        jpegs = {name: it.shot.jpeg for name, it in feeds.items() if it.shot and not it.problem}
        problems = {name: feed.problem for name, feed in feeds.items()}
    findings = []
    for name, rate_hz in rates_hz.items():
        if problems[name]:
            findings.append(failure(name, problems[name]))
        elif rate_hz < least_hz:
            remedy = _FREE_THE_CPU if rig.emulator else _FREE_THE_CAMERA
            text = f"{rate_hz:.1f} of {rig.fps} fps beside the others; {remedy}"
            findings.append(failure(name, text))
        else:
            findings.append(ok(name, f"{rate_hz:.1f} fps"))
    if not rig.is_simulated:
        findings += check_views(rig, Store(rig), jpegs, at_rest=at_rest)
    return findings


def check_views(
    rig: Rig, store: Store, jpegs: dict[str, bytes], *, at_rest: bool
) -> Iterator[Finding]:
    cameras = {name: it for name, it in rig.cameras.items() if it.source != "video"}
    views = {name: path.read_bytes() for name in cameras if (path := store.view(name)).exists()}
    for name in (it for it in cameras if it in jpegs):
        subject, is_fixed = f"{name} view", cameras[name].mount == "fixed"
        if name not in views:
            yield warning(subject, "none is stored; run `evorl calibrate --only views`")
            continue
        try:
            matches = {other: compare(view, jpegs[name]) for other, view in views.items()}
        except DeviceError:
            yield warning(subject, "a stored view is damaged; run `evorl calibrate --only views`")
            continue
        own, best = matches[name], max(matches, key=lambda other: matches[other].likeness)
        is_comparable = at_rest or cameras[best].mount == "fixed"
        if is_comparable and matches[best].likeness > max(
            own.likeness + CLEARLY_BETTER, RECOGNISED
        ):
            yield failure(subject, f"it shows what {best} showed; swap their plugs back, {_RENEW}")
        elif not is_fixed:
            yield ok(subject, "not swapped" if at_rest else "not compared, away from rest")
        elif own.likeness < RECOGNISED:
            yield warning(subject, f"unlike {store.view(name)}; check the camera, {_RENEW}")
        elif (
            own.shift_share > MAX_SHIFT_SHARE
            and own.likeness > own.likeness_in_place + CLEARLY_BETTER
        ):
            shift_px = own.shift_share * cameras[name].width_px
            text = f"it has moved by {shift_px:.0f} px; aim it as in {store.view(name)}, {_RENEW}"
            yield failure(subject, text)
        else:
            yield ok(subject, "as stored")
