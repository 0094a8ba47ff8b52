"""Copy what record_backbones.sh has finished into examples/backbones/, compactly. Running it again is harmless.

python validation/ship_backbones.py FOLDER
"""

import gzip
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from entrench.sim.output import replacing

SHIPPED = Path(__file__).parents[1] / "examples" / "backbones"
ENDING = ".jsonl.gz"
DIGITS = 6


def compact(value: Any) -> Any:
    """Drop embeddings, which the task pool has, and digits that no model's arithmetic can vouch for."""
    if isinstance(value, dict):
        return {key: compact(item) for key, item in value.items() if key != "embedding"}
    if isinstance(value, list):
        return [compact(item) for item in value]
    return float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value


def ship_trace(source: Path, target: Path) -> None:
    with gzip.open(source, "rt", encoding="utf-8") as lines:
        text = "".join(json.dumps(compact(json.loads(line)), separators=(",", ":")) + "\n" for line in lines)
    target.parent.mkdir(exist_ok=True)
    with replacing(target) as temporary:
        temporary.write_bytes(gzip.compress(text.encode(), mtime=0))


def ship_pool(traces: list[Path]) -> None:
    """Write the one task pool, which every recording must have had."""
    embeddings = [np.load(trace.with_suffix(".embeddings.npy")) for trace in traces]
    tables = [pd.read_csv(trace.with_suffix(".tasks.csv")) for trace in traces]
    for trace, rows, table in zip(traces, embeddings, tables, strict=True):
        if not (table.equals(tables[0]) and np.allclose(rows, embeddings[0], atol=10**-DIGITS)):
            sys.exit(f"{trace}: its task pool is not that of {traces[0]}.")
    np.save(SHIPPED / "embeddings.npy", embeddings[0].astype(np.float32))
    tables[0].to_csv(SHIPPED / "tasks.csv", index=False)


def main(folder: Path) -> None:
    if not (traces := sorted(folder.glob(f"*/[!.]*{ENDING}"))):
        sys.exit(f"{folder}: there is no finished recording in it.")
    ship_pool(traces)
    for trace in traces:
        target = SHIPPED / trace.parent.name / trace.name
        ship_trace(trace, target)
        print(f"{target.relative_to(SHIPPED)}: {target.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
