"""A user's table, long or wide, as the frames that a model takes. Only columns of text are given another type."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd

from parity.reporting.text import count
from parity.verify import cells

MASK = "available_mask"


@dataclasses.dataclass
class TableReader:
    """`schema` is a forecaster's, and `stored` its stored series, if any. `notes` gathers what the user should know."""

    schema: Any
    stored: Any = None
    decimal: str = "."
    date_format: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def frames(self, table: pd.DataFrame, static: pd.DataFrame | None) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """The columns that the models read: `df` and `static_df`."""
        schema = self.schema
        keys = [schema.id_col, schema.time_col]
        table = _with_names(table, [*keys, *schema.temporal, MASK, *schema.static])
        long = table if schema.id_col in table else self._without_ids(table)
        needed = [*keys, *(name for name in schema.temporal if name != MASK)]
        df = self._typed(long, "The table", [*needed, *[MASK] * (MASK in long)])
        df[schema.time_col] = self._times(df[schema.time_col])
        if not schema.static:
            return df, None
        names = [schema.id_col, *schema.static]
        if static is not None:
            return df, self._typed(_with_names(static, names), "The static table", names)
        if missing := [name for name in schema.static if name not in long]:
            raise ValueError(f"The model reads the static columns {missing}. Add them to the table, or use --static.")
        return df, self._typed(long[names].drop_duplicates(), "The table", names).drop_duplicates()

    def _without_ids(self, table: pd.DataFrame) -> pd.DataFrame:
        """One series, if the model reads other columns than its target. Or else wide: a column is a series."""
        schema = self.schema
        lacks = f"The table has no column {schema.id_col!r}. Its columns are {list(table)}"
        dated = (name for name, column in table.items() if not schema.freq.counted and cells.starts_with_date(column))
        times = table[schema.time_col if schema.time_col in table else next(dated, table.columns[0])]
        if (again := times.duplicated() & times.notna()).any():
            raise ValueError(
                f"{lacks}. Nor does it have one row for each time, as a wide table does: {times.name!r} has "
                f"{str(times[again].iloc[0])!r} more than once."
            )
        if len(schema.temporal) > 1:
            return table.assign(**{schema.id_col: schema.target_col})
        if spare := [name for name, column in table.items() if name != times.name and not cells.has_digits(column)]:
            self.notes.append(f"The columns {spare} hold no numbers, and were left out.")
        try:
            wide = table.drop(columns=[times.name, *spare]).set_axis(self._times(times).rename(schema.time_col))
            wide = pd.DataFrame({name: cells.numbers(column, self.decimal) for name, column in wide.items()})
        except ValueError as error:
            raise ValueError(f"{error} {lacks}, so it was read as wide: times, then a column a series.") from error
        if wide.empty:
            raise ValueError(f"{lacks}. None of them holds a series of numbers.")
        wide = wide.sort_index()
        has_begun_and_not_ended = wide.ffill().notna() & wide.bfill().notna()
        long = wide.melt(value_name="\0value", ignore_index=False)[has_begun_and_not_ended.to_numpy().ravel("F")]
        return long.reset_index().set_axis([schema.time_col, schema.id_col, schema.target_col], axis=1)

    def _typed(self, table: pd.DataFrame, label: str, names: Sequence[str]) -> pd.DataFrame:
        if missing := [name for name in names if name not in table]:
            raise ValueError(f"{label} lacks the columns {missing}, which the model reads. It has {list(table)}.")
        schema, typed = self.schema, table[list(names)].reset_index(drop=True)
        for name, column in typed.items():
            if name == schema.id_col:
                typed[name] = self._ids(column)
            elif name in schema.categories:
                typed[name] = self._categories(column, schema.categories[name])
            elif name != schema.time_col:
                typed[name] = cells.numbers(column, self.decimal)
        return typed

    def _ids(self, column: pd.Series) -> pd.Series:
        """Text, unless the model's own are integers, which sort otherwise, and no two would merge as integers."""
        if not cells.is_text(column):
            return column
        were_integers = self.stored is not None and pd.api.types.is_integer_dtype(self.stored.ids)
        are_integers = were_integers and column.str.fullmatch(r"0|-?[1-9]\d{0,17}", na=False).all()
        return column.astype("int64" if are_integers else object)

    def _categories(self, column: pd.Series, known: dict[Any, int]) -> pd.Series:
        """As text, or as numbers if those that the model knows are."""
        if cells.is_text(column):
            if spelled := {_composed(value): value for value in known if isinstance(value, str)}:
                found = {x: x if x in known else spelled.get(_composed(x), x) for x in column.dropna().unique()}
                column = column.map(found).astype(object)
            else:
                column = cells.numbers(column, self.decimal)
            if all(isinstance(value, bool) for value in known) and column.isin([0, 1]).all():
                column = column.astype(bool)
        if unseen := [value for value in column.dropna().unique().tolist() if value not in known]:
            self.notes.append(
                f"Column {column.name!r} has {count(len(unseen), 'value')} that the model does not know, such as "
                f"{unseen[0]!r}. It knows {list(known)[:5]}{' and more' * (len(known) > 5)}."
            )
        return column

    def _times(self, column: pd.Series) -> pd.Series:
        if self.schema.freq.counted:
            return cells.counts(column)
        return cells.dates(column, self.date_format, self.stored and self.stored.last_times.tz)


def _composed(text: str) -> str:
    """An accented letter can be saved as one character or as two."""
    return unicodedata.normalize("NFC", text)


def _with_names(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Renames each column that is the only one to differ from a missing name in case, spaces or punctuation alone."""

    def bare(name: object) -> str:
        return re.sub(r"[\W_]", "", str(name)).casefold()

    spare = [label for label in table if label not in names]
    alike = {name: [label for label in spare if bare(label) == bare(name)] for name in names if name not in table}
    return table.rename(columns={found[0]: name for name, found in alike.items() if len(found) == 1})
