"""Lets contestants take turns, and prints how they compare."""

import random
from statistics import median, quantiles

HEADER = (
    "| Case | Contestant | Figure | Rounds | Median | Range | Against the first | 95% interval |\n"
    + "|---" * 8
    + "|"
)
# Past these rounds only the first two contestants go on, since the goals are about them.
ROUNDS_OF_ALL = 10


def compare(case, measures, rounds):
    """Each measure returns its figures by name: the one that counts, then its profile.

    The machine's speed drifts, so contestants are only compared within a round.
    """
    taken = {name: [] for name in measures}
    for turn in range(rounds):
        names = list(measures)[: None if turn < ROUNDS_OF_ALL else 2]
        for name in reversed(names) if turn % 2 else names:
            taken[name].append(measures[name]())
    first = next(iter(taken.values()))
    for name, own in taken.items():
        for place, figure in enumerate(own[0]):
            values = [figures[figure] for figures in own]
            pairs = zip(values, (figures.get(figure, 0) for figures in first), strict=False)
            if place == 0:
                against = summary([one / other for one, other in pairs], ".3f")
            else:
                against = summary([one - other for one, other in pairs], "+.3f")
            spread = f"{min(values):.3g} to {max(values):.3g}"
            cells = [case, name, figure, len(values), f"{median(values):.3g}", spread, *against]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def summary(values, form):
    """The median, and its interval by the bootstrap."""
    draw = random.Random(0).choices
    low, *_, high = quantiles((median(draw(values, k=len(values))) for _ in range(4000)), n=40)
    return f"{median(values):{form}}", f"{low:{form}} to {high:{form}}"
