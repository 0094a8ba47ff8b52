"""The distinct embeddings of a live memory. Each is a group, so that equal embeddings tie exactly."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entrench.models.errors import InputError
from entrench.models.pool import unit_rows
from entrench.models.records import Floats


def digest(unit: Floats) -> bytes:
    return hashlib.blake2b((unit + 0.0).tobytes(), digest_size=16).digest()


class EmbeddingStore:
    def __init__(self, rows: Floats) -> None:
        self._rows, self._groups = rows, {digest(row): group for group, row in enumerate(rows)}

    @property
    def rows(self) -> Floats:
        return self._rows[: len(self._groups)]

    def unit(self, embedding: ArrayLike) -> Floats:
        """Check a user's embedding, and normalise it."""
        try:
            vector = np.atleast_1d(np.asarray(embedding, dtype=np.float64).squeeze())
        except (TypeError, ValueError):
            raise InputError("An embedding should be a vector of numbers. Embed the text first.") from None
        if vector.ndim != 1 or (len(self._groups) and len(vector) != self._rows.shape[1]):
            wanted = f"of length {self._rows.shape[1]}" if self._groups else "of numbers"
            raise InputError(f"An embedding should be one vector {wanted}, not an array of shape {vector.shape}.")
        if not (np.isfinite(vector).all() and vector.any()):
            raise InputError("An embedding that is zero, or has a NaN or an infinity, has no direction.")
        return unit_rows(vector)

    def group(self, unit: Floats) -> int:
        """Return an embedding's group, storing it if it is new."""
        count = len(self._groups)
        group = self._groups.setdefault(digest(unit), count)
        if group == count:
            if count in (0, len(self._rows)):
                self._rows = np.concatenate(
                    [self._rows[:count].reshape(count, len(unit)), np.empty((count + 16, len(unit)))]
                )
            self._rows[count] = unit
        return group

    def keep(self, groups: NDArray[np.uint32]) -> None:
        """Drop all other embeddings. These are numbered from 0, in their order."""
        digests = list(self._groups)
        self._rows[: len(groups)] = self._rows[groups]
        self._groups = {digests[old]: new for new, old in enumerate(groups.tolist())}

    def similarity(self, unit: Floats) -> Floats:
        cosines = np.clip(self.rows.reshape(-1, len(unit)) @ unit, -1, 1)
        if (own := self._groups.get(digest(unit))) is not None:
            cosines[own] = 1
        return np.asarray(cosines)
