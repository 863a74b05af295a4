"""Peak memory and CPU time of `betasets predict` at 100,000 and 1,000,000 rows.

python -m benchmarks.predict_memory
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

N_FEATURES, N_CLASSES = 10, 10


def make_table(n_rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    codes = rng.integers(N_CLASSES, size=n_rows)
    features = rng.normal(size=(n_rows, N_FEATURES)) + 2 * np.eye(N_CLASSES, N_FEATURES)[codes]
    return pd.DataFrame(features.round(4)).add_prefix("x").assign(label=codes)


def measure_command(directory: Path, command: str) -> tuple[float, float]:
    """Return the peak resident MB and the CPU seconds of the command and its R workers."""
    arguments = [sys.executable, "-m", "betasets", *command.split()]
    process = psutil.Popen(
        arguments, cwd=directory, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    peak, cpu_seconds = 0, {}
    while process.poll() is None:
        with suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak = max(peak, sum(item.memory_info().rss for item in processes))
            cpu_seconds |= {item.pid: sum(item.cpu_times()[:2]) for item in processes}
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"betasets {command} failed with exit status {process.returncode}.")
    return peak / 1e6, sum(cpu_seconds.values())


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        make_table(2000, seed=0).to_csv(directory / "train.csv", index=False)
        measure_command(directory, "fit train.csv --target label --learners lda -o m.bsets")
        for n_rows in (100_000, 1_000_000):
            rows = make_table(n_rows, seed=1)
            rows.to_csv(directory / "new.csv", index=False)
            rows.to_parquet(directory / "new.parquet")
            for suffix in ("csv", "parquet"):
                peak, cpu_seconds = measure_command(
                    directory, f"predict m.bsets new.{suffix} -o sets.{suffix}"
                )
                print(f"{n_rows:>9,} rows  {suffix:<8} {peak:5.0f} MB  {cpu_seconds:5.1f} s of CPU")


if __name__ == "__main__":
    main()
