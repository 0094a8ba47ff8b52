"""Draws of the unsafe law that average over its locality.

Locality trades off against the slopes along a curve, which no normal law follows. So the other coordinates are fitted
at each of a row of localities, and a draw takes its locality by the evidence along that row.
"""

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import logsumexp, softmax

from entrench.analysis.calibration.laplace import Posterior
from entrench.analysis.calibration.likelihood import Floats
from entrench.analysis.calibration.priors import LOCALITY, PRIORS

NODES = 7
REACH = 3.3  # Of the row on either side of the mode, in standard deviations.
NARROW = 0.1  # Within such a standard deviation of ln(locality), the curve is as good as straight.


class AlongLocality:
    """The posterior given that locality is above 0."""

    def __init__(self, joint: Posterior) -> None:
        self.joint, self.place = joint, joint.regression.keys.index(LOCALITY)
        self.log_evidence, self.nodes = joint.log_evidence, list[Posterior]()
        width = np.sqrt(joint.covariance[self.place, self.place])
        if width < NARROW:
            return
        prior = PRIORS[LOCALITY]
        self.row = joint.mode[self.place] + min(width, prior.scale) * np.linspace(-REACH, REACH, NODES)
        found = {}
        for side in range(NODES // 2, NODES), range(NODES // 2 - 1, -1, -1):
            start = joint.mode
            for node in side:
                found[node] = joint.pinned(self.place, self.row[node], start)
                start = found[node].mode
        self.nodes = [found[node] for node in range(NODES)]
        self.fine, gap = np.linspace(self.row[0], self.row[-1], 400, retstep=True)
        evidence = PchipInterpolator(self.row, [node.log_evidence for node in self.nodes])(self.fine)
        self.log_mass = evidence + prior.log_density(self.fine) + np.log(gap / (prior.scale * np.sqrt(2 * np.pi)))
        self.log_evidence = float(logsumexp(self.log_mass))

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        if not self.nodes:
            return self.joint.draw(rng, count)
        chosen = rng.choice(self.fine, count, p=softmax(self.log_mass))
        points = CubicSpline(self.row, [node.mode for node in self.nodes])(chosen)
        nearest = np.abs(chosen[:, None] - self.row).argmin(axis=1)
        for number, members in zip(*np.unique(nearest, return_counts=True), strict=True):
            node = self.nodes[number]
            points[nearest == number] += node.draw(rng, members) - node.mode
        return np.asarray(points)
