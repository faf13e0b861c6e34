"""Reading files, and turning the user's frames into validated arrays."""

from bhpm_sk.tables.reading import read_table

__all__ = ["read_table"]
