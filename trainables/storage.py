"""The storage of checkpoints and models: a directory that every node mounts, or S3. Wraps pyarrow.fs."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote

from pyarrow import fs

from ..spaces.errors import InputError
from .redaction import redact_credentials


def _escape_password(uri: str) -> str:
    """Percent-encodes the password. Secret keys often contain a slash, which would end the authority."""
    return re.sub(
        r"^(\w+://[^@:/]*:)(.*)(?=@)", lambda match: match[1] + quote(unquote(match[2]), safe=""), uri
    )


class Storage:
    """Directories of files, each under a key that is its relative path.

    Args:
        uri: A local path, or a URI that pyarrow supports.

    Attributes:
        name: The absolute path, or the URI without credentials.

    Raises:
        InputError: `uri` is invalid, or its bucket cannot be reached.
    """

    def __init__(self, uri: str):
        uri = _escape_password(uri) if re.match(r"\w+://", uri) else str(Path(uri).expanduser().resolve())
        try:
            self._filesystem, self._root = fs.FileSystem.from_uri(uri)
            self._is_local = isinstance(self._filesystem, fs.LocalFileSystem)
            if not self._is_local:
                self._check_bucket()
        except (OSError, ValueError) as error:
            message, value = redact_credentials(str(error)), redact_credentials(uri)
            raise InputError(message, parameter="storage", value=value) from None
        self.name: str = self._root if self._is_local else redact_credentials(uri)

    def list_names(self, key: str) -> list[str]:
        """Returns the names of the files and directories directly under `key`, which need not exist."""
        if not self._is_local:  # some servers still list a directory after it was emptied
            return sorted({path.partition("/")[0] for path in self._list_files(key)})
        selector = fs.FileSelector(self._get_path(key), allow_not_found=True)
        return [entry.base_name for entry in self._filesystem.get_file_info(selector)]

    def delete(self, key: str) -> None:
        """Deletes the directory `key` if it exists."""
        with suppress(FileNotFoundError):
            self._filesystem.delete_dir(self._get_path(key))

    @contextmanager
    def open_for_writing(self, key: str) -> Iterator[Path]:
        """Yields a local directory. When the block ends, its files are durable under `key`."""
        if self._is_local:
            directory = Path(self._get_path(key))
            directory.mkdir(parents=True, exist_ok=True)
            yield directory
            for path in [*directory.rglob("*"), directory, directory.parent]:
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        else:
            with TemporaryDirectory() as temporary_directory:
                yield Path(temporary_directory)
                fs.copy_files(
                    temporary_directory, self._get_path(key), destination_filesystem=self._filesystem
                )

    @contextmanager
    def open_for_reading(self, key: str) -> Iterator[Path]:
        """Yields a local directory with the files under `key`."""
        if self._is_local:
            yield Path(self._get_path(key))
        else:
            with TemporaryDirectory() as temporary_directory:
                self._copy_files(key, Path(temporary_directory))
                yield Path(temporary_directory)

    def download(self, key: str, directory: Path) -> None:
        """Atomically creates the local `directory` as a copy of `key`.

        Raises:
            FileNotFoundError: There is no file under `key`.
        """
        partial_directory = directory.with_name(f".{directory.name}.partial")
        shutil.rmtree(partial_directory, ignore_errors=True)
        self._copy_files(key, partial_directory)
        partial_directory.rename(directory)

    def _check_bucket(self) -> None:
        """Also raises `OSError` for an unreachable server and for rejected credentials."""
        bucket = self._root.partition("/")[0]
        if self._filesystem.get_file_info(bucket).type == fs.FileType.NotFound:
            raise OSError(f"there is no bucket '{bucket}'; create it first")

    def _get_path(self, key: str) -> str:
        return f"{self._root}/{key}".rstrip("/")

    def _list_files(self, key: str) -> list[str]:
        """Returns the paths of the files at any depth, relative to `key`."""
        root = self._get_path(key)
        entries = self._filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
        return [entry.path.removeprefix(f"{root}/") for entry in entries if entry.is_file]

    def _copy_files(self, key: str, directory: Path) -> None:
        if not (names := self._list_files(key)):
            raise FileNotFoundError(f"{self.name} holds nothing under {key}")
        for name in names:
            if not (file := (directory / name).resolve()).is_relative_to(directory.resolve()):
                raise OSError(f"{name} lies outside {self._get_path(key)}")
            file.parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(f"{self._get_path(key)}/{name}", str(file), source_filesystem=self._filesystem)
