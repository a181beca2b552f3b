"""Which frames of an episode each subset takes: never a discarded, trimmed or excluded one."""

from collections.abc import Callable

from evorl.episodes.annotations import EpisodeCard
from evorl.episodes.spans import Span, without
from evorl.spec.control import ControlSource, EpisodeKind, Outcome

Subset = Callable[[EpisodeCard], list[Span]]


def everything(card: EpisodeCard) -> list[Span]:
    return [] if card.discarded else card.usable()


def successes(card: EpisodeCard) -> list[Span]:
    return everything(card) if card.outcome is Outcome.SUCCESS else []


def driven(card: EpisodeCard) -> list[Span]:
    """All that a policy could learn from: no hold, no idle lead-in and no evaluation."""
    spans = card.usable([ControlSource.POLICY, ControlSource.HUMAN]) if card.may_teach else []
    return without(spans, [(0, card.idle_frames)])


def demonstrations(card: EpisodeCard) -> list[Span]:
    """The driven frames of successful ones."""
    return driven(card) if _is_a_success(card, EpisodeKind.DEMONSTRATION) else []


def rollouts(card: EpisodeCard) -> list[Span]:
    """The driven frames of episodes in which the policy succeeded alone."""
    return driven(card) if _is_a_success(card, EpisodeKind.AUTONOMOUS) else []


def corrections(card: EpisodeCard) -> list[Span]:
    """The human frames of successful intervention episodes."""
    is_wanted = _is_a_success(card, EpisodeKind.INTERVENTION)
    return without(card.usable([ControlSource.HUMAN]), [(0, card.idle_frames)]) if is_wanted else []


def _is_a_success(card: EpisodeCard, kind: EpisodeKind) -> bool:
    return card.kind is kind and card.outcome is Outcome.SUCCESS and card.may_teach
