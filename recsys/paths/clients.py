"""One pyarrow file system for each bucket, shared by the threads of a process."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from urllib.parse import parse_qsl, urlencode

from pyarrow import fs

from recsys.errors import ConfigError


@dataclass
class FileSystemClient:
    """A bucket's file system, or the local one. Requests are retried only once `has_responded`."""

    scheme: str
    bucket: str
    options: str
    has_responded: bool = False

    @cached_property
    def file_system(self) -> fs.FileSystem:
        if not self.scheme:
            return fs.LocalFileSystem()
        options = dict(parse_qsl(self.options))
        if self.scheme == "gs":
            options.setdefault("retry_limit_seconds", "10")  # the default is 15 minutes
        url = f"{self.scheme}://{self.bucket}?{urlencode(options)}"
        file_system = fs.FileSystem.from_uri(url.removesuffix("?"))[0]
        with suppress(OSError):  # a policy may allow object access but deny this request
            if file_system.get_file_info(self.bucket).type == fs.FileType.NotFound:
                raise ConfigError(f"there is no bucket {self.scheme}://{self.bucket}")
        return file_system


get_client = cache(FileSystemClient)
