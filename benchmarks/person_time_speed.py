"""Time PersonTimeAggregator beside DuckDB and Polars, where those are installed.

All three start from frames of unsorted rows and end with the same table, by sex, which is
checked. Episodes do not overlap, so the peers need not merge them or validate anything.
With --dask, ten times the size runs from Parquet on two worker processes.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import peak_megabytes, show

from bhpm_sk import PartitionedRecords, PatientRecords, PersonTimeAggregator

Tables = tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]
KEYS = ["treatment", "sex", "outcome"]


def simulate(n: int, seed: int = 0, text_identifiers: bool = False) -> Tables:
    """Return n patients with two episodes and ten events each, of 200 outcomes."""
    rng = np.random.default_rng(seed)
    origin = np.datetime64("2015-01-01", "us")
    day = np.timedelta64(1, "D")
    ids = pd.Index((rng.permutation(n) + seed * n) * 977 + 4_000_000_000)
    ids = ids.astype(str) if text_identifiers else ids
    # Days before the first episode, in it, between the two, and in the second.
    edges = origin + day * rng.integers(2, 500, (4, n)).cumsum(axis=0)
    episodes = {
        "patient": ids.append(ids),
        "treatment": pd.Index(list("ABCD"))[rng.integers(0, 4, 2 * n)],
        "start": edges[::2].ravel(),
        "end": edges[1::2].ravel(),
    }
    events = {
        "patient": ids[rng.integers(0, n, 10 * n)],
        "outcome": pd.Index([f"outcome {i:03}" for i in range(200)])[rng.integers(0, 200, 10 * n)],
        "date": origin + day * rng.integers(0, 1300, 10 * n),
    }
    patients = {"patient": ids, "sex": pd.Index(["F", "M"])[rng.integers(0, 2, n)]}
    shuffled = pd.DataFrame(episodes).sample(frac=1, random_state=0, ignore_index=True)
    return shuffled, pd.DataFrame(events), pd.DataFrame(patients)


def ours(tables: Any, events: str) -> pd.DataFrame:
    """Aggregate with bhpm_sk."""
    records = tables if isinstance(tables, PartitionedRecords) else PatientRecords(*tables)
    aggregator = PersonTimeAggregator(["sex"], events=events, start_days=0, time_unit="days")
    return aggregator.fit_transform(records)


def with_duckdb(tables: Any, mode: str) -> pd.DataFrame:
    """Aggregate Arrow tables with DuckDB."""
    import duckdb

    connection = duckdb.connect()
    for name, table in zip(("episodes", "events", "patients"), tables, strict=True):
        connection.register(name, table)
    covered = """from events v join spells s
        on v.patient = s.patient and v.date between s.start and s."end" """
    counts = f"select treatment, sex, outcome, count(*) n, 0 lost {covered} group by all"
    if mode == "first":
        counts = f"""select treatment, sex, outcome, count_if(day >= start) n,
            sum(least(date_diff('day', day, "end"), date_diff('day', start, "end") + 1)) lost
            from (select v.patient, outcome, min(date) as day {covered} group by all) f
            join spells s on f.patient = s.patient and day <= "end" group by all"""
    return connection.sql(
        f"""with spells as materialized (from episodes join patients using (patient)),
        time as (select treatment, sex, sum(date_diff('day', start, "end") + 1) as days
            from spells group by all)
        select treatment, sex, outcome, n as count, days - lost as exposure
        from ({counts}) join time using (treatment, sex)"""
    ).df()


def with_polars(tables: Any, mode: str) -> pd.DataFrame:
    """Aggregate Polars frames with Polars."""
    import polars as pl

    episodes, events, patients = (table.lazy() for table in tables)
    spells = episodes.join(patients, on="patient")
    length = (pl.col("end") - pl.col("start")).dt.total_days() + 1
    covered = events.join(spells, on="patient").filter(pl.col("date").is_between("start", "end"))
    counts = covered.group_by(KEYS).agg(count=pl.len(), lost=pl.lit(0))
    if mode == "first":
        firsts = covered.group_by("patient", "outcome").agg(pl.min("date"))
        later = firsts.join(spells, on="patient").filter(pl.col("date") <= pl.col("end"))
        counts = later.group_by(KEYS).agg(
            count=(pl.col("date") >= pl.col("start")).sum(),
            lost=pl.min_horizontal((pl.col("end") - pl.col("date")).dt.total_days(), length).sum(),
        )
    table = counts.join(spells.group_by(KEYS[:2]).agg(days=length.sum()), on=KEYS[:2])
    table = table.with_columns(exposure=pl.col("days") - pl.col("lost"))
    return table.collect(engine="streaming").to_pandas()


def best_of(job: Callable[[], pd.DataFrame], repeats: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Return the least wall and CPU seconds, and the table's figures."""
    seconds = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        table = job()
        seconds.append([time.perf_counter(), time.process_time()] - start)
    return np.min(seconds, axis=0), table.sort_values(KEYS)[["count", "exposure"]].to_numpy(float)


def compare(n_patients: int) -> None:
    """Print each tool's time, from the kind of frame that it is fastest on."""
    rows = []
    for text in (False, True):
        tables = simulate(n_patients, text_identifiers=text)
        peers = {}
        if find_spec("duckdb"):
            import pyarrow as pa

            peers["DuckDB"] = partial(with_duckdb, list(map(pa.Table.from_pandas, tables)))
        if find_spec("polars"):
            import polars as pl

            peers["Polars"] = partial(with_polars, list(map(pl.from_pandas, tables)))
        for mode in ("all", "first"):
            seconds, expected = best_of(partial(ours, tables, mode))
            row = {"identifiers": "text" if text else "integers", "events": mode}
            row |= {"s": seconds[0], "CPU s": seconds[1]}
            best = np.full(2, np.inf)
            for name, peer in peers.items():
                theirs, table = best_of(partial(peer, mode))
                np.testing.assert_array_equal(table, expected)
                row[f"{name} s"], best = theirs[0], np.minimum(best, theirs)
            rows.append(row | dict(zip(["ratio", "CPU ratio"], best / seconds, strict=True)))
    absent = [name for name in ("duckdb", "polars") if not find_spec(name)]
    show(f"{n_patients:,} patients" + (f"; absent: {absent}" if absent else ""), rows)


def run_on_dask(n_patients: int) -> None:
    """Print the time, and each worker's peak memory, for ten times as many patients."""
    from distributed import Client, LocalCluster

    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, name) for name in ("episodes", "events", "patients")]
        expected = 0
        for seed in range(10):
            tables = simulate(n_patients, seed)
            expected += ours(tables, "first")[["count", "exposure"]]
            for table, folder in zip(tables, folders, strict=True):
                folder.mkdir(exist_ok=True)
                for part, rows in table.groupby(table.index // 2_500_000):
                    rows.to_parquet(folder / f"{seed}-{part}.parquet", index=False)
        options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "4GB"}
        with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
            start = time.perf_counter()
            table = ours(PartitionedRecords(*folders), "first")
            row = {"seconds": time.perf_counter() - start}
            row["MB per worker"] = max(client.run(peak_megabytes).values())
    pd.testing.assert_frame_equal(table[["count", "exposure"]], expected)
    show(f"{10 * n_patients:,} patients through Dask", [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=1_000_000)
    parser.add_argument("--dask", action="store_true")
    arguments = parser.parse_args()
    (run_on_dask if arguments.dask else compare)(arguments.patients)
