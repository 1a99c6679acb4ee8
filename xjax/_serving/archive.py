"""The file of an export: a zip archive, whose checksums show damage."""

import json
import math
import os
import re
import uuid
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xjax._base.errors import FormatError
from xjax._formats.reading import Budget, Tree, dtype_name, expect, located, parse_dtype

_MEMBERS = "record.json", "arrays.bin", "program.bin"


def without_folder(line: str | None) -> str | None:
    """A text that quotes a line of code, with only the name of its file. A file goes to others."""
    return line and re.sub(r"(^| at )(?:(?! at ).)*?[/\\](?=[^/\\:]*:\d)", r"\1", line, count=1)


class Contents(NamedTuple):
    """The members of the archive."""

    # JSON, in which each array is a reference into `arrays`.
    record: bytes
    arrays: bytes
    # The StableHLO that `jax.export` has made.
    program: bytes

    @classmethod
    def of(cls, record: Tree, program: bytes) -> "Contents":
        """The contents for a plain tree and a program."""
        arrays = bytearray()

        def stored(array: np.ndarray) -> Tree:
            fields = [dtype_name(array.dtype, spelled=False), list(array.shape), len(arrays)]
            arrays.extend(array.tobytes())
            return {"$stored": fields}

        text = json.dumps(record, default=stored, allow_nan=False)
        return cls(text.encode(), bytes(arrays), program)

    def plain_tree(self, budget: Budget) -> Tree:
        """The record, with its arrays."""

        def loaded(fields: dict[str, Tree]) -> Tree:
            if fields.keys() != {"$stored"}:
                return fields
            name, shape, start = fields["$stored"]
            dtype = parse_dtype(name, "an array")
            shape = budget.reserve(shape, dtype, "an array")
            cells = self.arrays[start : start + math.prod(shape) * dtype.itemsize]
            return np.frombuffer(cells, dtype).reshape(shape)

        try:
            with located("record.json"):
                return expect(json.loads(self.record, object_hook=loaded), dict, "record.json")
        except RecursionError:
            raise FormatError("The record of the export is nested too deeply.") from None


def write(contents: Contents, path: Path) -> None:
    """Write the archive. It takes the place of an older one only once it is whole."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with zipfile.ZipFile(draft, "x") as archive:
            for name, data in zip(_MEMBERS, contents, strict=True):
                archive.writestr(zipfile.ZipInfo(name), data)  # with no date, so it is repeatable
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, max_bytes: int) -> tuple[Contents, Budget]:
    """The contents of an archive, and the limits on what they may grow to."""
    with path.open("rb") as file:
        budget = Budget(os.fstat(file.fileno()).st_size, max_bytes)
        try:
            with zipfile.ZipFile(file) as archive:
                members = list(map(archive.getinfo, _MEMBERS))
                if any(each.compress_type != zipfile.ZIP_STORED for each in members):
                    raise ValueError("it is compressed, so it could grow past any limit")
                return Contents(*map(archive.read, members)), budget
        except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
            raise FormatError(
                f"{path} is damaged, or xjax.export did not write it: {error}.\nCopy or export it "
                "again."
            ) from None
