"""Where the rows of a task or a study are."""

from pydantic import BaseModel, ConfigDict, field_validator


class RenamedSource(BaseModel):
    """A test set whose columns are named otherwise than those of the other files."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    source: str
    columns: dict[str, str]


class DataSources(BaseModel):
    """`columns` maps the task's column names to the files'."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    train: str
    test: dict[str, str | RenamedSource] = {}
    columns: dict[str, str] = {}
    databases: str | None = None

    @field_validator("test", mode="before")
    @classmethod
    def _name_single_test_set(cls, value: object) -> object:
        is_renamed = isinstance(value, dict) and "source" in value and isinstance(value.get("columns"), dict)
        return {"test": value} if is_renamed or isinstance(value, str) else value

    @property
    def test_sources(self) -> dict[str, RenamedSource]:
        """Each with all of its columns' names."""
        return {
            name: RenamedSource(source=own, columns=self.columns)
            if isinstance(own, str)
            else RenamedSource(source=own.source, columns=self.columns | own.columns)
            for name, own in self.test.items()
        }
