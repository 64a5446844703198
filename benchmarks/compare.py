"""Lets contestants take turns, and prints how they compare."""

from statistics import median

HEADER = "| Case | Contestant | Figure | Median | Range | Against the first |\n" + "|---" * 6 + "|"


def compare(case, measures, rounds):
    """Each measure returns its figures by name. Past the first two, they run only once.

    The machine's speed drifts, so contestants are only compared within a round.
    """
    taken = {name: [] for name in measures}
    for turn in range(rounds):
        names = list(measures)[: 2 if turn else None]
        for name in reversed(names) if turn % 2 else names:
            taken[name].append(measures[name]())
    first = next(iter(taken.values()))
    for name, own in taken.items():
        for figure in own[0]:
            values = [figures[figure] for figures in own]
            ratios = [one / other[figure] for one, other in zip(values, first, strict=False)]
            spread = f"{min(values):.3g} to {max(values):.3g}"
            cells = [case, name, figure, f"{median(values):.3g}", spread, f"{median(ratios):.2f}"]
            print("|", " | ".join(cells), "|", flush=True)
