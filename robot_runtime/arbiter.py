"""The one owner of motion. With no I/O and no clock, its inputs replay to the same commands."""

from math import nan

import numpy as np

from evorl.robot_runtime.episode_flow import EpisodeFlow
from evorl.robot_runtime.monitor import RECORDER, Monitor, Problems
from evorl.robot_runtime.motion import Motion
from evorl.robot_runtime.scheduler import ChunkScheduler, flaw_in
from evorl.robot_runtime.shadow import Shadow
from evorl.robot_runtime.takeover import TakeoverSwitch
from evorl.spec.arrays import Vector
from evorl.spec.calibration import Calibration
from evorl.spec.control import ControlSource, Event, Mode, Outcome
from evorl.spec.rig import ROLES, Rig
from evorl.spec.tick import NS_PER_S, ChunkRequest, Inputs, Tick
from evorl.spec.trials import Trials

PEDAL_QUIET_NS = int(1.5 * NS_PER_S)
MARK_QUIET_NS = int(0.7 * NS_PER_S)  # longer than a held key takes to repeat
CONSOLE_GONE = "The console that had taken over has gone, so the arms hold."

# The way into each mode that must not begin abruptly. Any other mode begins at once.
APPROACH = {Mode.HUMAN: Mode.ALIGNING, Mode.POLICY: Mode.HANDBACK}
OUTCOMES = {Event.SUCCESS: Outcome.SUCCESS, Event.FAILURE: Outcome.FAILURE, Event.DISCARD: None}


class Arbiter:
    """`has_policy` is for a policy that drives, and `has_shadow` for one that is only asked."""

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration,
        *,
        has_policy: bool,
        has_shadow: bool = False,
        takes_wanted: int | None = None,
        trials: Trials | None = None,
    ) -> None:
        self._rig, self._control, self._calibration = rig, rig.control, calibration
        self._home = calibration.home(rig)
        self._joint_count = len(rig.joints)
        self._has_policy = has_policy
        self._monitor = Monitor(rig, has_policy=has_policy or has_shadow)
        self._switch = TakeoverSwitch(rig, has_policy=has_policy)
        self._shadow = Shadow(rig) if has_shadow else None
        self._scheduler = ChunkScheduler(rig.control.replan_steps)
        self._flow = EpisodeFlow(round(rig.control.episode_limit_s * rig.fps), takes_wanted, trials)
        self._motion: Motion | None = None
        self._problems = Problems(controls="the rig is starting")
        self._mode, self._mode_since_ns, self._epoch = Mode.PAUSED, 0, 0
        self._paused, self._homing, self._quit = True, False, False
        self._fault = self._notice = ""
        self._index, self._now_ns, self._ended_ns, self._marked_ns = -1, 0, 0, 0

    @property
    def finished(self) -> bool:
        return self._quit or self._flow.finished

    def refusal(self, event: Event) -> str:
        """Why the event would be ignored at this moment, or nothing."""
        recording, problems = self._flow.recording, self._problems
        if event in (Event.PAUSE, Event.QUIT):
            return ""
        if self._quit or self._flow.has_enough:
            return "the run is over"
        if event is Event.RESUME:
            return problems.motion or (problems.policy if recording and not self._paused else "")
        if event in (Event.START, Event.HOME):
            if recording:
                return "an episode is already being recorded"
            if self._fault:
                return f"resume first, after this fault: {self._fault}"
            if event is Event.HOME:
                return problems.motion if self._home else "no home is taught; run `evorl calibrate`"
            return problems.any or problems.scene
        if not recording:
            return "no episode is being recorded"
        if event is Event.TAKEOVER:
            if not self._has_policy:
                return "no policy is driving"
            if self._paused:
                return "the rig is paused"
            return "the pedal is held" if self._switch.is_held else ""
        if event is Event.UNDO and not self._flow.marks:
            return "there is no mark of a trial to undo"
        return ""

    def step(self, inputs: Inputs) -> tuple[Tick, ChunkRequest | None]:
        self._index, self._now_ns = self._index + 1, inputs.now_ns
        may_toggle = not self.refusal(Event.TAKEOVER)
        by_pedal = self._switch.read_pedals(inputs.pedal, may_toggle=may_toggle)
        self._problems = self._monitor.check(inputs, self._switch.pedal_seen_ns)
        self._measure(inputs)
        self._confirm_saved(inputs)
        self._take_events(inputs.events, by_pedal)
        if self._switch.loses_console(inputs.console, inputs.now_ns):
            self._paused, self._notice = True, CONSOLE_GONE
        self._paused |= self._homing and any(reading.pressed for reading in inputs.console)
        self._watch_rig()
        self._watch_policy(inputs)
        self._change_mode()
        return self._drive(inputs)

    def _measure(self, inputs: Inputs) -> None:
        def position(arm: str) -> list[float]:
            unknown = [nan] * len(self._rig.arm_joints)
            return unknown if self._problems.by_arm[arm] else inputs.arms[arm].position

        poses = [
            np.concatenate([position(f"{side}_{role}") for side in self._rig.sides])
            for role in ROLES
        ]
        if self._motion:
            self._motion.measure(*poses)
        elif not self._problems.arms:
            self._motion = Motion(self._rig, self._calibration, *poses)

    def _confirm_saved(self, inputs: Inputs) -> None:
        """A take counts once the recorder has been heard from, well, after its end."""
        if not self._flow.unconfirmed:
            return
        if problem := self._problems.recorder:
            self._flow.confirm(saved=False)
            self._paused, self._fault = True, f"{problem}, so the last take may be kept as aborted"
        elif inputs.health[RECORDER].stamp_ns > self._ended_ns:
            self._flow.confirm(saved=True)

    def _take_events(self, events: list[Event], by_pedal: list[Event]) -> None:
        """One pedal gets a stopped rig going: its `start` resumes first."""
        is_stopped = self._paused or self._fault
        by_pedal = [Event.RESUME if it is Event.START and is_stopped else it for it in by_pedal]
        self._notice = ""
        self._paused |= self._homing and self._switch.was_pressed
        # A pause outranks whatever else arrived with it.
        for event in sorted([*events, *by_pedal], key=lambda event: event is Event.PAUSE):
            if not (refusal := self.refusal(event) or self._haste(event, by_pedal)):
                self._obey(event)
            elif event in by_pedal:
                self._notice = f"Refused ({event}): {refusal}."

    def _haste(self, event: Event, by_pedal: list[Event]) -> str:
        """A tap that comes on the heels of a stop was part of something else."""
        stopped_ns = max(self._ended_ns, self._mode_since_ns * (self._mode is Mode.PAUSED))
        is_hasty = stopped_ns and self._now_ns - stopped_ns < PEDAL_QUIET_NS
        moves = event in by_pedal and event in (Event.START, Event.RESUME, Event.HOME)
        return "too soon after the stop; check the last outcome" if is_hasty and moves else ""

    def _obey(self, event: Event) -> None:
        self._homing = event is Event.HOME
        if event is Event.TAKEOVER:
            self._switch.press_key(self._now_ns)
        elif event is Event.PAUSE:
            self._paused = True
        elif event is Event.RESUME:
            self._paused, self._fault = False, ""
        elif event is Event.START:
            self._paused = False
            self._flow.start()
        elif event is Event.HOME:
            self._paused = False
        elif event is Event.QUIT:
            self._quit = True
            self._end_take(Outcome.ABORTED, reason="the run was stopped")
        elif self._flow.trials and event is not Event.DISCARD:
            self._mark(event)
        else:
            self._end_take(OUTCOMES[event], discarded=event is Event.DISCARD)

    def _mark(self, event: Event) -> None:
        is_a_repeat, self._marked_ns = self._now_ns - self._marked_ns < MARK_QUIET_NS, self._now_ns
        if is_a_repeat:
            self._notice = f"Refused ({event}): too soon after the last mark."
        elif event is Event.UNDO:
            self._flow.marks = self._flow.marks[:-1]
        elif self._flow.mark(succeeded=event is Event.SUCCESS):
            self._end_take(Outcome.SUCCESS)

    def _end_take(
        self, outcome: Outcome | None, *, discarded: bool = False, reason: str = ""
    ) -> None:
        self._flow.end(outcome, discarded=discarded, reason=reason)
        self._ended_ns = self._now_ns
        self._switch.clear_toggle()
        if self._mode is Mode.POLICY:
            self._enter(Mode.HANDBACK)  # or a start on this same tick would skip the hold
        if not self._paused:
            self._fault = ""  # only the policy's, and the reset phase needs no policy
        # The reset phase frees the leaders. One that went slack would pull its follower down.
        is_in_hand = self._mode is Mode.HUMAN or self._switch.is_held
        self._paused |= not (is_in_hand or self._rig.embodiment.leader_floats)

    def _watch_rig(self) -> None:
        """Latch the faults that pause the rig. Those that spoil the data also end the take."""
        problems, flow = self._problems, self._flow
        if flow.out_of_time:
            self._paused |= bool(self._fault)  # the clock must not lift a fault
            self._end_take(Outcome.TIMEOUT)
        if self._paused and not flow.recording:
            return
        fatal = problems.stall or problems.arms or (problems.recording if flow.recording else "")
        if fatal:
            self._end_take(Outcome.ABORTED, reason=fatal)
            self._paused, self._fault = True, fatal
        elif not self._paused and self._motion:
            resistance = "" if self._mode is Mode.PAUSED else self._motion.resistance()
            if fault := problems.controls or resistance:
                self._paused, self._fault = True, fault

    def _watch_policy(self, inputs: Inputs) -> None:
        """Take in the policy's chunks, and latch the faults that stop it."""
        if not (self._has_policy and self._flow.recording) or self._paused or self._fault:
            return
        for chunk in filter(self._scheduler.expects, inputs.chunks):
            if flaw := flaw_in(chunk, self._joint_count, self._flow.checkpoint):
                self._fault = flaw
            else:
                self._flow.checkpoint = chunk.checkpoint
                self._scheduler.splice(chunk)
        self._fault = self._fault or self._problems.policy
        timeout_s = self._control.policy_timeout_s
        if not self._fault and self._scheduler.ticks_waited > timeout_s * self._rig.fps:
            self._fault = f"the policy server gave no answer in {timeout_s:g} s"

    def _wanted_mode(self) -> Mode:
        if self._paused or self._quit or self._flow.has_enough:
            return Mode.PAUSED
        if self._homing:
            return Mode.HOMING
        if self._switch.is_on or not (self._has_policy and self._flow.recording):
            return Mode.HUMAN
        if self._switch.is_undecided:
            return Mode.ALIGNING
        return Mode.STOPPED if self._fault else Mode.POLICY

    def _change_mode(self) -> None:
        wanted, motion = self._wanted_mode(), self._motion
        if wanted is self._mode or motion is None:
            return
        if self._mode is Mode.PAUSED:
            motion.restart()
        if wanted not in APPROACH:
            motion.latch()
            self._enter(wanted)
            return
        just_begun = self._mode is not APPROACH[wanted]
        if just_begun:
            self._enter(APPROACH[wanted])
        if wanted is Mode.HUMAN:
            allowed_deg = (
                self._control.takeover_offset_deg if just_begun else self._rig.embodiment.slack_deg
            )
            if motion.leader_gap_deg <= allowed_deg:
                motion.free_leaders()
                self._enter(Mode.HUMAN)
            elif just_begun:
                motion.restart_leaders()
        elif self._handback_confirmed():
            self._enter(Mode.POLICY)

    def _handback_confirmed(self) -> bool:
        """Unplugging a pedal looks like releasing it, so it must be heard from after the hold."""
        heard_ns = self._switch.pedal_seen_ns if self._rig.pedal else self._now_ns
        hold_ns = self._control.handback_hold_s * NS_PER_S
        confirmed = heard_ns is not None and heard_ns > self._mode_since_ns + hold_ns
        return confirmed and not self._switch.key_may_repeat(self._now_ns)

    def _enter(self, mode: Mode) -> None:
        self._mode, self._mode_since_ns = mode, self._now_ns
        self._epoch += 1
        self._scheduler.clear()

    def _drive(self, inputs: Inputs) -> tuple[Tick, ChunkRequest | None]:
        motion, mode = self._motion, self._mode
        source, request, policy_target = ControlSource.HOLD, None, None
        if motion and mode is Mode.POLICY:
            if self._problems.old_image:
                self._scheduler.clear()
            else:
                request = self._scheduler.request(
                    self._epoch,
                    self._flow.checkpoint,
                    motion.state.tolist(),
                    inputs.image_stamps_ns,
                )
                policy_target = self._scheduler.next_action()
        if motion and policy_target:
            source = ControlSource.POLICY
            motion.follow_policy(np.array(policy_target))
        elif motion and mode is Mode.HUMAN:
            source = ControlSource.HUMAN
            motion.follow_leaders()
        elif motion and mode is Mode.HOMING:
            # It ends paused, since no hand may be on a leader that would go slack.
            has_arrived = motion.go_towards(np.array(self._home))
            self._paused |= has_arrived and motion.leader_gap_deg <= self._rig.embodiment.slack_deg
        elif motion:
            motion.hold(bring_leaders=mode not in (Mode.PAUSED, Mode.STOPPED))
        if self._shadow and motion:
            request, policy_target = self._ask_shadow(self._shadow, motion.state, inputs)
        tick = Tick(
            index=self._index,
            stamp_ns=self._now_ns,
            epoch=self._epoch,
            mode=mode,
            source=source,
            state=_listed(motion.state if motion else None),
            action=_listed(motion.action if motion else None),
            leader_state=_listed(motion.leader_state if motion else None),
            leader_action=_listed(motion.leader_action if motion else None),
            policy_target=policy_target,
            image_stamps_ns=inputs.image_stamps_ns,
            take=self._flow.next_frame(),
            last_ending=self._flow.last_ending,
            fault=self._fault,
            waiting_for=self._problems.any,
            notice=self._notice,
            queued_steps=self._scheduler.queued_steps,
            takes_kept=self._flow.takes_kept,
        )
        return tick, request

    def _ask_shadow(
        self, shadow: Shadow, state: Vector, inputs: Inputs
    ) -> tuple[ChunkRequest | None, list[float] | None]:
        starts = self._flow.recording and not self._flow.frames
        if starts or self._problems.old_image or self._mode is not Mode.HUMAN:
            shadow.rest()
        elif self._flow.recording:
            return shadow.step(inputs, state.tolist(), self._epoch, self._flow)
        return None, None


def _listed(vector: Vector | None) -> list[float] | None:
    return None if vector is None else vector.tolist()
