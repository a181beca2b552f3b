"""Each experiment asks the lab for its steps, and gives a function that makes its table."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from benchmarks.paper.figures import gap, human_share, minutes, outcomes, shown, steps_deg, table
from benchmarks.paper.lab import Lab
from benchmarks.paper.steps import Made
from evorl.spec.rig_file import load_rig

# Each dataset's first scene. Settings were tuned on those from 500,000, which none here meets.
SHOWN, MORE_SHOWN, CORRECTED, TRIED = 1_000_000, 2_000_000, 3_000_000, 9_000_000
APART = 100_000
DEMOS, EPISODES, TRIALS, FEWER_TRIALS, SEEDS = 50, 100, 200, 100, 3
EXTRA_STEPS = "--steps", 750  # the same for every method, and for the control
DELAYS_S, LONGEST_DELAY_STEPS = (0.1, 0.3, 0.0), 10

Table = Callable[[], str]


class Start:
    """What the experiments share."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.shown = [lab.collect(f"shown-{it + 1}", DEMOS, SHOWN + it * APART) for it in (0, 1)]
        self.policy = lab.train("sft", self.shown, "--method", "sft")

    @cached_property
    def corrected(self) -> Made:
        return self.lab.collect("corrected-1", EPISODES, CORRECTED, self.policy)

    def tuned(self, method: str, seed: int) -> Made:
        datasets = self.shown if method in ("sft", "rl") else [*self.shown, self.corrected]
        return self.round(f"{method}-{seed}", method, datasets, self.policy, seed)

    def round(
        self,
        name: str,
        method: str,
        datasets: Sequence[Made],
        start: Made,
        seed: int,
        *more: object,
    ) -> Made:
        options = "--method", method, "--from", start, "--seed", seed, *EXTRA_STEPS
        return self.lab.train(name, datasets, *options, *more)


def methods(start: Start) -> Table:
    """The paper's Table II. Each training seed is tried on its own third of the scenes."""
    lab, seeds = start.lab, range(SEEDS)
    edges = [TRIED + TRIALS * seed // SEEDS for seed in range(SEEDS + 1)]
    names = {"SFT + Int.": "intervention", "SFT + RL": "rl", "RECAP": "recap", "Evo-RL": "evorl"}
    policies = {"SFT, trained on": [start.tuned("sft", seed) for seed in seeds]}
    policies |= {name: [start.tuned(it, seed) for seed in seeds] for name, it in names.items()}
    second, third = [], []
    for seed, first in enumerate(policies["Evo-RL"]):
        scene = CORRECTED + (1 + seed) * APART
        second.append(lab.collect(f"corrected-2-{seed}", EPISODES, scene, first))
        datasets = [*start.shown, start.corrected, second[-1]]
        made = start.round(f"evorl-2-{seed}", "evorl", datasets, first, seed)
        policies.setdefault("Evo-RL, round 2", []).append(made)
        scene += SEEDS * APART
        third.append(lab.collect(f"corrected-3-{seed}", EPISODES // SEEDS, scene, made))
    collections = {"SFT": [start.corrected], "Evo-RL": second, "Evo-RL, round 2": third}
    trials = {"SFT": [lab.evaluate("sft", start.policy, range(edges[0], edges[-1]))]}
    for name, each in policies.items():
        trials[name] = [
            lab.evaluate(it.path.name, it, range(*edges[seed : seed + 2]))
            for seed, it in enumerate(each)
        ]

    def row(name: str) -> list[str]:
        (asr, throughput), roots = outcomes(_done(trials[name])), _done(trials[name])
        by_seed = ", ".join(f"{100 * outcomes([it])[0].value:.0f}" for it in roots)
        return [
            name,
            shown(asr, 100),
            by_seed if len(roots) > 1 else "",
            gap(asr, outcomes(_done(trials["Evo-RL"]))[0]) if name != "Evo-RL" else "",
            shown(throughput),
            shown(human_share(_done(collections[name])), 100, 1) if name in collections else "",
        ]

    headings = "Method", "ASR, %", "By seed", "Against Evo-RL", "Stages an hour", "Human control, %"
    return lambda: table(headings, [row(name) for name in trials])


def budgets(start: Start) -> Table:
    """The paper's Table I. The operator's time is all that is recorded, whoever drives."""
    lab, scenes, arms = start.lab, range(TRIED + APART, TRIED + APART + FEWER_TRIALS), []
    half = lab.train("sft-half", start.shown[:1], "--method", "sft")
    early = lab.collect("corrected-half", EPISODES // 2, CORRECTED - APART, half)
    for at, (policy, shown_first, corrected) in enumerate(
        [(half, start.shown[:1], early), (start.policy, start.shown, start.corrected)]
    ):
        more = lab.collect_for(f"more-{at + 1}", corrected, MORE_SHOWN + at * APART)
        for method, extra in (("sft", more), ("intervention", corrected)):
            name, datasets = f"budget-{at + 1}-{method}", [*shown_first, extra]
            made = start.round(name, method, datasets, policy, 0)
            arms.append((method, datasets, lab.evaluate(name, made, scenes)))

    def row(method: str, datasets: list[Made], trials: Made) -> list[str]:
        (asr, throughput), (*first, extra) = outcomes([trials.result()]), _done(datasets)
        kind = "demonstrations" if method == "sft" else "interventions"
        data = f"{minutes(first):.1f} min of demonstrations, then {minutes([extra]):.1f} of {kind}"
        return [data, shown(asr, 100), shown(throughput)]

    return lambda: table(("Operator's time", "ASR, %", "Stages an hour"), [row(*it) for it in arms])


def chunking(start: Start) -> Table:
    """`trained` has a checkpoint of its own, from the same start, data, steps and seed."""
    lab, scenes = start.lab, range(TRIED + 2 * APART, TRIED + 2 * APART + FEWER_TRIALS)
    policies = dict.fromkeys(("none", "identity", "exact"), start.tuned("sft", 0))
    delayed = "--rtc-delay", LONGEST_DELAY_STEPS
    policies["trained"] = start.round("sft-rtc", "sft", start.shown, start.policy, 0, *delayed)
    trials = {
        (delay_s, mode): lab.evaluate(f"{mode}-{delay_s * 1000:.0f}ms", it, scenes, mode, delay_s)
        for delay_s in DELAYS_S
        for mode, it in policies.items()
    }

    def row(delay_s: float, mode: str) -> list[str]:
        root = trials[delay_s, mode].result()
        asr, throughput = outcomes([root])
        seams, others = steps_deg(root, load_rig(str(lab.rig(delay_s))))
        figures = shown(asr, 100), shown(throughput), shown(seams, digits=2), f"{others.value:.2f}"
        return [f"{delay_s * 1000:.0f} ms", mode, *figures]

    headings = "Delay", "RTC", "ASR, %", "Stages an hour", "Step at a seam, °", "Elsewhere, °"
    return lambda: table(headings, [row(at, it) for at in sorted(DELAYS_S) for it in policies])


def _done(steps: Sequence[Made]) -> list[Path]:
    return [it.result() for it in steps]


EXPERIMENTS = {"methods": methods, "budgets": budgets, "chunking": chunking}
