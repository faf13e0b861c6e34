"""Which of the user's columns plays which role."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

#: From a role to the column that plays it, or to several that do so together.
ColumnMap: TypeAlias = Mapping[str, Hashable | Sequence[Hashable]]

LABEL_ROLES = ("cluster", "outcome_group", "outcome", "treatment")
NUMBER_ROLES = ("count", "exposure", "patients_with_event")

_R_HEADERS = {"outcome_grp": "outcome_group", "trt_grp": "treatment"}


def standard_name(header: Hashable) -> str:
    """Spell a header so that letter case, separators and R's abbreviations do not matter."""
    name = re.sub(r"[\s._-]+", "_", str(header).strip().lower())
    return _R_HEADERS.get(name, name)


def find_column(columns: Iterable[Hashable], name: Hashable) -> Hashable | None:
    """Return the column called `name` in any spelling, or None if there is none."""
    matches = [column for column in columns if standard_name(column) == standard_name(name)]
    if len(matches) > 1:
        matches = [column for column in matches if column == name] or matches
    if len(matches) > 1:
        raise ValueError(f"Each of the columns {matches} could be {name!r}. Rename or drop one.")
    return matches[0] if matches else None


def require_column(columns: Iterable[Hashable], name: Hashable, hint: str = "") -> Hashable:
    """Return the column called `name` in any spelling."""
    columns = list(columns)
    column = find_column(columns, name)
    if column is None:
        raise ValueError(f"There is no column {name!r} among {columns[:30]}. {hint}".strip())
    return column


def assign_roles(
    columns: Iterable[Hashable],
    required: Sequence[str],
    optional: Sequence[str] = (),
    mapping: ColumnMap | None = None,
    composite: Sequence[str] = (),
) -> dict[str, list[Hashable]]:
    """Find the columns of each role: those that `mapping` names, or else its namesake.

    Only the roles in `composite` may have several columns. Optional roles that have none
    are left out.
    """
    columns = list(columns)
    mapping = mapping or {}
    roles = [*required, *optional]
    if unknown := [role for role in mapping if role not in roles]:
        raise ValueError(f"The keys of `columns` must be among {roles}; got {unknown}.")

    found: dict[str, list[Hashable]] = {}
    for role, mapped in mapping.items():
        names = list(mapped) if isinstance(mapped, list | tuple) else [mapped]
        if len(names) != 1 and role not in composite:
            raise ValueError(f"columns[{role!r}] must name one column; got {names}.")
        found[role] = [require_column(columns, name) for name in names]
    taken = [column for names in found.values() for column in names]
    if twice := [column for column in taken if taken.count(column) > 1]:
        raise ValueError(f"`columns` gives the column {twice[0]!r} two roles.")

    free = [column for column in columns if column not in taken]
    for role in roles:
        if role not in found and (role in required or find_column(free, role) is not None):
            hint = f"If it has another name, pass columns={{{role!r}: <that name>}}."
            found[role] = [require_column(free, role, hint)]
    return {role: names for role, names in found.items() if names}
