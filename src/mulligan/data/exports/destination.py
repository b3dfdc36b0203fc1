"""Putting an export or a report in place: each is whole or absent, and none replaces a user's file unasked."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import RUN_FILE
from mulligan.core.record import digest

_SIDE_SUFFIXES = ("card.md", "yaml", "jinja", "dataset.py", "dataset/dataset_info.json")


@contextmanager
def drafts(run: Path, out: Path, side_files: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """A folder to write `out` and its side files into, under their names. They are moved once all are written."""
    names = [*side_files, out.name]  # the data last, so that it never appears without its config
    try:
        for file in (out, *(out.parent / name for name in side_files)):
            _require_free(run, file, overwrite)
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as folder:
            for name in names:
                Path(folder, name).parent.mkdir(exist_ok=True)
            yield Path(folder)
            for name in names:
                _place(run, Path(folder, name), out.parent / name)
        _remove_stale(run, out, names)
    except OSError as error:
        raise MulliganError(f"cannot write {out}: {error.strerror or error}; choose another --out") from error


def _require_free(run: Path, file: Path, overwrite: bool) -> None:
    if any(folder.exists() and not folder.is_dir() for folder in file.parents):
        raise MulliganError(f"a file is in the place of the folder {file.parent}; choose another --out")
    if file.exists() and not file.is_file():
        raise MulliganError(f"{file} is not a plain file; give --out a file's name")
    if file.name.startswith(RUN_FILE) and file.parent.resolve() == run.resolve():
        raise MulliganError(f"{file} would replace the run's own data; choose another --out")
    if file.exists() and not (overwrite or _is_ours(run, file)):
        raise MulliganError(f"{file} exists, and is not as this run wrote it; pass --overwrite to replace it")


def _place(run: Path, draft: Path, file: Path) -> None:
    with suppress(OSError):  # someone else's run may be read-only
        receipt = _receipt(run, file, draft)
        receipt.parent.mkdir(exist_ok=True)
        receipt.touch()
    file.parent.mkdir(exist_ok=True)
    draft.replace(file)


def _remove_stale(run: Path, out: Path, names: Sequence[str]) -> None:
    """What an earlier export of another format left would describe a file that is gone."""
    for name in {f"{out.name}.{suffix}" for suffix in _SIDE_SUFFIXES}.difference(names):
        if _is_ours(run, file := out.parent / name):
            file.unlink()
            if file.parent != out.parent and not any(file.parent.iterdir()):
                file.parent.rmdir()


def _is_ours(run: Path, file: Path) -> bool:
    return file.is_file() and _receipt(run, file, file).exists()


def _receipt(run: Path, file: Path, content: Path) -> Path:
    """Marks a file as written from this run and not touched since, so that writing it again may replace it."""
    status = content.stat()
    return run / "exports" / digest(file.parent.resolve() / file.name, status.st_size, status.st_mtime_ns)
