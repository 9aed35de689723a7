"""Which column plays which role, whatever its letter case and punctuation."""

import re
from collections.abc import Iterable

import pandas as pd

from jaxocc.data.columns import listing, no_such
from jaxocc.errors import InputError

# For each role, the names that settle it, then those that serve when they are alone.
USUAL = {
    "site": ("site", "siteid sitename sitecode sitenr siteno", "territory patch plot point station "
             "location unit", "id"),
    "season": ("season", "year"),
    "visit": ("visit", "occasion survey replicate rep"),
    "y": ("y", "det detected detection present presence count"),
    "species": ("species", "taxon taxonid"),
    "sample": ("sample", "sampleid", "reach reachid", "site siteid"),
    "count": ("count", "catch caught"),
    "pass_number": ("pass passnumber",),
    "area": ("area",),
    "catchability": ("catchability", "q"),
    "catchability_se": ("catchabilityse qse",),
    "passes": ("passes",),
    "time": ("datetime timestamp datetimeoriginal", "date", "time"),
    "start": ("start", "startdate starttime deploymentstart setupdate"),
    "end": ("end", "enddate endtime deploymentend retrievaldate"),
}  # fmt: skip


def plain(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold())


def usual(*roles: str) -> set[str]:
    return {name for role in roles for names in USUAL[role] for name in names.split()}


def spelled(name: str, columns: Iterable[str]) -> str:
    """The column that the user means by `name`."""
    columns = list(columns)
    if name in columns:
        return name
    alike = [column for column in columns if plain(column) == plain(name)]
    if len(alike) != 1:
        raise no_such("column", name, columns)
    return alike[0]


def find(role: str, given: str | None, columns: Iterable[str]) -> str | None:
    """The column given for a role, or else the one with a usual name for it."""
    columns = list(columns)
    if given is not None or role in columns:
        return spelled(role if given is None else given, columns)
    for names in USUAL[role]:
        found = [column for column in columns if plain(column) in names.split()]
        if len(found) > 1:
            raise InputError(f"Any of {listing(found)} could be the {role}. Give `{role}=`.")
        if found:
            return found[0]
    return None


def lower_case(frame: pd.DataFrame, *roles: str) -> pd.DataFrame:
    """Site, SITE and the like become site."""
    for role in roles:
        alike = [name for name in frame if name.casefold() == role]
        frame = frame.rename(columns={alike[0]: role}) if len(alike) == 1 else frame
    return frame


def need(role: str, given: str | None, columns: Iterable[str]) -> str:
    columns = list(columns)
    if (found := find(role, given, columns)) is None:
        raise InputError(
            f"No column is named {role!r}; there are {listing(columns, 12)}. Give `{role}=`."
        )
    return found
