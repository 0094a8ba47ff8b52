"""The Pareto frontier of points with two merits."""

from collections.abc import Iterable


def pareto_frontier(first: Iterable[float], second: Iterable[float]) -> list[int]:
    """Return the places of the points that no other matches in both merits and beats in one. Higher is better.

    They are in falling order of the first merit. Equal points are all kept, in their given order.
    """
    points, kept = list(zip(first, second, strict=True)), list[int]()
    for place in sorted(range(len(points)), key=points.__getitem__, reverse=True):
        if not kept or points[place][1] > points[kept[-1]][1] or points[place] == points[kept[-1]]:
            kept.append(place)
    return kept
