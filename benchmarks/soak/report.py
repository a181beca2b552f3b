"""What was brought on, and what each check found."""

import subprocess
from collections import Counter

from benchmarks.soak import arms, episodes, resources, spoiling
from benchmarks.soak.commands import EVORL
from benchmarks.soak.evidence import Evidence, gather
from benchmarks.soak.place import Place

# Each check, and a way to spoil the evidence that it must notice.
CHECKS = {
    arms.falls: spoiling.with_the_power_cut,
    arms.target_jumps: spoiling.with_a_wild_target,
    arms.speeding: spoiling.with_a_twitch_at_the_end,
    arms.stray_motion: spoiling.with_a_twitch_at_the_end,
    episodes.losses: spoiling.without_an_episode,
    episodes.outcomes: spoiling.with_a_wrong_card,
    episodes.sources: spoiling.with_wrong_sources,
    episodes.joints: spoiling.with_rows_out_of_step,
    episodes.checkpoints: spoiling.with_a_wrong_card,
    resources.growth: spoiling.with_leaks,
    resources.leftovers: spoiling.with_leaks,
}


def report(place: Place) -> bool:
    """Whether all is well."""
    evidence, is_well = gather(place), True
    _describe(evidence)
    for check, spoil in CHECKS.items():
        figures, breaches = check(evidence)
        if not check(spoil(evidence)).breaches:
            breaches.append(f"it also passes {spoil.__name__.replace('_', ' ')}")
        print(f"{'FAIL' if breaches else 'ok':4} {check.__name__.replace('_', ' ')}: {figures}")
        print("".join(f"       {it}\n" for it in breaches), end="")
        is_well &= not breaches
    checked = subprocess.run([*EVORL, "dataset", "check", place.dataset], stdout=subprocess.PIPE)
    verdict = checked.stdout.decode().splitlines()[-1]
    print(f"{'FAIL' if checked.returncode else 'ok':4} evorl dataset check: {verdict}")
    return is_well and not checked.returncode


def _describe(evidence: Evidence) -> None:
    diary, minutes = evidence.diary, (evidence.end_s - evidence.start_s) / 60
    faults = Counter(note["name"] for note in diary["fault"])
    unplaced = sum(it.at_s is None for it in evidence.episodes)
    print(f"{evidence.rig.embodiment.title}, {minutes:.1f} minutes, {len(diary['run'])} runs.")
    print(f"{faults.total()} faults: {', '.join(f'{n} {it}' for it, n in faults.most_common())}.")
    print(f"Signals that found no process: {len(diary['missed'])}.")
    print(f"Episodes whose ticks went unseen, so that their labels are not judged: {unplaced}.")
