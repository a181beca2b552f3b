"""Do memory, file handles, threads and /dev/shm stay flat, and does every process end?"""

from collections import defaultdict

import numpy as np

from benchmarks.soak.evidence import Evidence, Finding

ALLOWED_GROWTH = {"MB": 10, "handles": 2, "threads": 2}
LEAST_LIFE_SHARE = 0.2  # of the soak


def lives(evidence: Evidence) -> dict[str, tuple[float, np.ndarray, np.ndarray]]:
    """Each kind of process's longest life: its minutes, and its second and last fifths.

    Of each fifth it gives the lower quartile, since a busy moment is no leak.
    """
    samples, found = defaultdict(list), {}
    for note in evidence.diary["usage"]:
        for process, figures in note["processes"].items():
            samples[process].append([note["at_s"], *figures])
    for process, rows in sorted(samples.items(), key=lambda item: len(item[1])):
        life_s = rows[-1][0] - rows[0][0]
        if life_s > LEAST_LIFE_SHARE * (evidence.end_s - evidence.start_s) and len(rows) >= 5:
            fifths = [np.quantile(it, 0.25, axis=0)[1:] for it in np.array_split(np.array(rows), 5)]
            found[process.split()[0]] = life_s / 60, fifths[1], fifths[-1]
    return dict(sorted(found.items()))


def growth(evidence: Evidence) -> Finding:
    lines, breaches = [], []
    for name, (minutes, early, late) in lives(evidence).items():
        rows = list(zip(ALLOWED_GROWTH.items(), late, late - early, strict=True))
        figures = (f"{now:6.0f} {unit} {more:+5.1f}" for (unit, _), now, more in rows)
        lines.append(f"\n    {name:24}{minutes:5.1f} min{''.join(figures)}")
        breaches += [
            f"{name} grew by {more:.1f} {unit}" for (unit, limit), _, more in rows if more > limit
        ]
    return Finding("over each one's longest life" + "".join(lines), breaches)


def leftovers(evidence: Evidence) -> Finding:
    first_run_s = evidence.diary["tick"][0]["at_s"]
    shared = [it["shared"] for it in evidence.diary["usage"] if it["at_s"] > first_run_s]
    left = evidence.diary["over"][0]["left_running"]
    crashes = [it for it in evidence.diary["said"] if it["line"].startswith("Traceback")]
    breaches = [f"{it['by']} printed a traceback {evidence.when(it['at_s'])}" for it in crashes]
    breaches += [f"left running: {it}" for it in left]
    breaches += [f"/dev/shm came to hold {it}" for it in shared if it != shared[0]][:1]
    figures = f"/dev/shm holds {shared[-1]} bytes, {len(left)} processes left"
    return Finding(f"{figures}, {len(crashes)} tracebacks", breaches)
