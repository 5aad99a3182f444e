"""Files by location: a path on a disk, or `s3://bucket/key`.

Object storage goes through `pyarrow.fs`. Disks do not, since it cannot open or list a file whose
name is not UTF-8.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from deconfound.errors import DeconfoundError, InputError

_S3 = "s3://"
# Nearly any bytes pass for Windows-1252. Other scripts then show as runs of odd letters, and
# damaged UTF-8 as "Ã©" or "â€™".
_NOT_WESTERN = re.compile(r"[À-ÿ]{3}|[^\x00-\x7f\xa0]{4}|[ÂÃ][\xa1-\xbf]|â€|[^\x00-\u2122]")


def is_remote(location: str) -> bool:
    """Says whether a location is on object storage. Raises InputError for any other scheme."""
    if "://" in location and not location.startswith(_S3):
        scheme = location.split("://")[0]
        raise InputError(f"{scheme}:// locations cannot be read. Use a path or an s3:// address.")
    return location.startswith(_S3)


@cache
def _bucket_store(bucket: str) -> Any:
    """Returns a client for the bucket's own region, since S3 answers in no other."""
    from pyarrow import fs

    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not endpoint:
        with suppress(OSError):  # a private network may reach only its own region
            region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)


def _store_of(location: str) -> Any:
    return _bucket_store(_key(location).partition("/")[0])


def _key(location: str) -> str:
    return location.removeprefix(_S3)


def _object(location: str) -> Any:
    """Returns pyarrow's `FileInfo` for an object, a prefix or neither."""
    return _store_of(location).get_file_info(_key(location))


def join(location: str, *parts: str) -> str:
    """Joins the parts of a path or an address."""
    return os.path.join(location, *parts)


def in_user_cache(*parts: str) -> str:
    """Returns a path in the user's cache folder for deconfound."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache, "deconfound", *parts)


def is_file(location: str) -> bool:
    """Says whether a file, a link to one or an object has this name."""
    return _object(location).is_file if is_remote(location) else os.path.isfile(location)


def is_folder(location: str) -> bool:
    """Says whether a folder, a link to one or a prefix of objects has this name."""
    if is_remote(location):
        return _object(location).type.name == "Directory"
    return os.path.isdir(location)


def exists(location: str) -> bool:
    """Says whether anything has this name, be it a file, a folder, a device or a broken link."""
    if is_remote(location):
        return _object(location).type.name != "NotFound"
    return os.path.lexists(location)


def size(location: str) -> int:
    """Returns a file's size in bytes. Raises FileNotFoundError."""
    found = _object(location).size if is_remote(location) else os.path.getsize(location)
    if found is None:
        raise FileNotFoundError(location)
    return found


def list_files(folder: str, recursive: bool = False, follow_links: bool = True) -> list[str]:
    """Returns sorted paths relative to `folder`, without hidden files.

    A missing folder has none.
    """
    if is_remote(folder):
        from pyarrow.fs import FileSelector

        selector = FileSelector(_key(folder), allow_not_found=True, recursive=recursive)
        infos = _store_of(folder).get_file_info(selector)
        names = [os.path.relpath(info.path, _key(folder)) for info in infos if info.is_file]
    else:
        names = []
        for parent, _, files in os.walk(folder, followlinks=follow_links):
            names += [os.path.relpath(os.path.join(parent, file), folder) for file in files]
            if not recursive:
                break
    return sorted(name for name in names if not os.path.basename(name).startswith("."))


def in_number_order(names: Iterable[str]) -> list[str]:
    """Sorts names, with frame2 before frame10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def open_binary(location: str) -> IO[bytes]:
    """Opens a file for reading and seeking. Raises OSError."""
    if is_remote(location):
        return _store_of(location).open_input_file(_key(location))
    return open(location, "rb")


def read_bytes(location: str) -> bytes:
    """Returns a file's contents. Raises OSError."""
    with open_binary(location) as file:
        return file.read()


def read_text(location: str) -> str:
    """Reads a user's text file, in UTF-8, UTF-16 or Windows-1252. Raises InputError."""
    from bs4.dammit import UnicodeDammit

    try:
        decoded = UnicodeDammit(read_bytes(location), user_encodings=["utf-8", "windows-1252"])
    except OSError as error:
        reason = "no such file" if isinstance(error, FileNotFoundError) else error.strerror or error
        raise InputError(f"{location}: {reason}. Check the path.") from None
    text = decoded.unicode_markup or ""
    if not str(decoded.original_encoding).startswith("utf") and (odd := _NOT_WESTERN.search(text)):
        line = text.count("\n", 0, odd.start()) + 1
        raise InputError(f"{location}, line {line}: not UTF-8 or Windows-1252. Save it as UTF-8.")
    return text


def read_folder(folder: str) -> dict[str, bytes]:
    """Returns the contents of every file in or below `folder`, by relative path."""
    return {name: read_bytes(join(folder, name)) for name in list_files(folder, recursive=True)}


def read_memo(location: str) -> dict[str, Any]:
    """Reads a JSON object that only saves work, so one that is absent or damaged counts as
    empty.
    """
    try:
        memo = json.loads(read_bytes(location))
    except OSError, ValueError:
        return {}
    return memo if isinstance(memo, dict) else {}


def write_bytes(location: str, data: bytes | memoryview) -> None:
    """Write a file that is seen whole or not at all: by rename, or by one upload."""
    try:
        if is_remote(location):
            with _store_of(location).open_output_stream(_key(location), compression=None) as upload:
                upload.write(data)
            return
        path = Path(location)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DeconfoundError(f"Cannot write {location}: {error.strerror or error}.") from None


def remove(location: str) -> None:
    """Deletes a file, if it is there."""
    if not is_remote(location):
        Path(location).unlink(missing_ok=True)
    elif is_file(location):
        _store_of(location).delete_file(_key(location))


def content_digest(location: str) -> str:
    """Returns a digest of a file's bytes. An object's is its ETag, so nothing is downloaded."""
    file: Any
    try:
        with open_binary(location) as file:
            if is_remote(location):
                return digest(file.size(), file.metadata()["ETag"].decode())
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except PermissionError:
        raise InputError(f"{location}: permission denied. Make it readable.") from None


def bytes_digest(data: bytes) -> str:
    """Returns the `content_digest` that a file with these bytes would have on a disk."""
    return hashlib.sha256(data).hexdigest()[:32]


def digest(*values: Any) -> str:
    """Returns a key for JSON values that is the same in every process and release."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
