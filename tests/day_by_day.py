"""The rules of person-time written out plainly, one day at a time, and random small records."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd

DAY = timedelta(1)
ORIGIN = date(1999, 11, 1)  # records span 29 February 2000 and 1 March 2001


def random_tables(seed, n_patients=25):
    rng = np.random.default_rng(seed)

    def days(low, high, size):
        return [ORIGIN + int(d) * DAY for d in rng.integers(low, high, size)]

    births = [date(1996, 2, 29), date(1995, 3, 1), date(1995, 2, 28), *days(-2200, -700, 6), None]
    patients = pd.DataFrame(
        {
            "patient": rng.permutation(n_patients) * 7,
            "sex": rng.choice(np.array(["F", "M", None]), n_patients),
            "birth_date": rng.choice(np.array(births), n_patients),
            "observed_from": days(-60, 100, n_patients),
            "observed_to": days(300, 560, n_patients),
        }
    )
    n = 4 * n_patients
    # On a coarse grid, episodes often touch or start together.
    start = [ORIGIN + int(d) * DAY for d in 10 * rng.integers(0, 50, n) + rng.integers(0, 2, n)]
    lengths = rng.choice([0, 1, 8, 9, 10, 29, 120, -1], n, p=[0.14] * 7 + [0.02])
    episodes = pd.DataFrame(
        {
            "patient": rng.integers(2, n_patients + 1, n) * 7,
            "treatment": rng.choice(["A", "B", "C"], n),
            "start": start,
            "end": [
                s + int(k) * DAY if k >= 0 else None for s, k in zip(start, lengths, strict=True)
            ],
        }
    )
    n = 30 * n_patients
    dates = [ORIGIN + int(d) * DAY for d in 10 * rng.integers(-3, 55, n) + rng.integers(-1, 3, n)]
    events = pd.DataFrame(
        {
            "patient": (rng.integers(0, n_patients + 1, n) * rng.integers(0, 9, n).clip(max=1)) * 7,
            "outcome": rng.choice(list("uvwxyz"), n),
            "date": np.where(rng.random(n) < 0.02, None, dates),
        }
    )
    events["patient"] = events["patient"].replace(0, patients["patient"][0])  # one has very many
    return episodes, events, patients


def span(first, last):
    return [first + k * DAY for k in range((last - first).days + 1)]


def covered_days(episodes, patient, rules):
    """Map each covered day to its treatments."""
    first = max(patient.observed_from, rules["study_start"] or date.min)
    last = min(patient.observed_to, rules["study_end"] or date.max)
    episodes = [(t, start, end or date(2002, 1, 1)) for t, start, end in episodes]
    if (washout := rules["washout_days"]) is not None:
        new_uses = [
            start
            for _, start, _ in episodes
            if start >= first
            and start - washout * DAY >= patient.observed_from
            and not any(s < start and e >= start - washout * DAY for _, s, e in episodes)
        ]
        episodes = [e for e in episodes if new_uses and e[1] >= min(new_uses)]

    spells = []  # start, treatment, days
    for treatment in {t for t, _, _ in episodes}:
        lag = rules["lag_days"] * DAY
        on = {day for t, s, e in episodes if t == treatment for day in span(s, e + lag)}
        for day in sorted(on):
            if day - DAY not in on:
                spells.append((day, treatment, []))
            spells[-1][2].append(day)
    spells = sorted(spell for spell in spells if spell[2][-1] >= first)
    if rules["design"] != "as_treated" and spells:
        start, treatment, _ = spells[0]
        switches = [s for s, t, _ in spells if t != treatment]
        if start in switches:
            return {}
        if rules["design"] == "intention_to_treat":
            spells = [(start, treatment, span(start, last))]
        elif switches:
            last = min(last, switches[0] + (rules["start_days"] - 1) * DAY)

    covered = {}
    for start, treatment, days in spells:
        for day in days[rules["start_days"] :]:
            if first <= day <= last:
                covered.setdefault(day, []).append((start, treatment))
    for day, active in covered.items():
        if rules["overlap"] == "latest":
            active = [spell for spell in active if spell[0] == max(active)[0]]
        names = [treatment for _, treatment in active]
        covered[day] = names if len(names) == 1 or rules["overlap"] == "each" else ["Combination"]
    return covered


def enumerate_days(episodes, events, patients, rules):
    """Return events, days and patients by (treatment, cluster, outcome), and events counted."""
    counts, days, with_event, n_counted = Counter(), Counter(), Counter(), 0
    for patient in patients.itertuples():
        own = episodes.loc[episodes["patient"] == patient.patient, ["treatment", "start", "end"]]
        cells = {}
        for day, treatments in sorted(covered_days(own.to_numpy(), patient, rules).items()):
            band = "missing"
            if born := patient.birth_date:
                age = day.year - born.year - ((day.month, day.day) < (born.month, born.day))
                band = {0: None, 1: None, 2: None, 3: "3", 4: "4"}.get(age, "5+")
            sex = patient.sex if isinstance(patient.sex, str) else "missing"
            if band and day.year >= 2000:
                period = "2000" if day.year == 2000 else "2001+"
                cells[day] = [(t, f"{sex}/{band}/{period}") for t in treatments]

        own = events[events["patient"] == patient.patient].dropna()
        for outcome in events["outcome"].unique():
            dates = Counter(own["date"][own["outcome"] == outcome])
            look_back = {None: 0, "ever": 10**6}.get(p := rules["prior_outcome_days"], p)
            at_risk = not (cells and any(0 < (min(cells) - d).days <= look_back for d in dates))
            had_event = set()
            for day, of_day in cells.items():
                n = at_risk * (dates[day] if rules["events"] == "all" else min(dates[day], 1))
                n_counted += n
                for cell in of_day:
                    days[(*cell, outcome)] += at_risk
                    counts[(*cell, outcome)] += n
                    had_event |= {(*cell, outcome)} if n else set()
                at_risk = at_risk and not (n and rules["events"] == "first")
            with_event.update(had_event)
    return {cell: (counts[cell], days[cell], with_event[cell]) for cell in days}, n_counted
