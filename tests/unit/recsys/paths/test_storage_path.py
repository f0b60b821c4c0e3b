import errno
import os

import pytest

from recsys.errors import ResourceError
from recsys.paths.storage_path import StoragePath


def test_list_children_raises_if_local_listing_fails(tmp_path, monkeypatch):
    def raise_io_error(_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", raise_io_error)
        with pytest.raises(ResourceError, match="Input/output error"):
            StoragePath.from_location(tmp_path).list_children()
