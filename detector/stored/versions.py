"""A stored format: its version, and the migrations that lead there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from detector.errors import UserError

Header = dict[str, Any]


def unchanged(header: Header) -> Header:
    """The migration to a version that added only keys that may be absent. An earlier release would call those wrong."""
    return header


@dataclass(frozen=True)
class Format:
    migrations: Sequence[Callable[[Header], Header]]  # the first leads from version 1 to 2, and so on

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamp(self, header: Header) -> Header:
        return {"format": self.version} | header

    def upgrade(self, stored: object, source: object) -> Header:
        """What a file of any version holds, in today's form and without the version."""
        version = stored.get("format") if isinstance(stored, dict) else None
        if not isinstance(stored, dict) or not isinstance(version, int) or version < 1:
            raise UserError(f"{source} has no valid format version, so it is damaged or was not written by detector.")
        if version > self.version:
            raise UserError(
                f"{source} has format version {version}, newer than the {self.version} that this release reads. "
                "Upgrade detector to open it."
            )
        header = {key: value for key, value in stored.items() if key != "format"}
        try:
            for migrate in self.migrations[version - 1 :]:
                header = migrate(header)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(f"{source} is damaged: it lacks what format version {version} holds.") from None
        return header
