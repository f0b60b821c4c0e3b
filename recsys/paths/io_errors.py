"""Classification of I/O errors: those that a retry may fix, and those that it can't."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from recsys.errors import DISK_FULL_ERRNOS, InputError, ResourceError

# A failing device, an unreachable network mount, or an exhausted kernel resource.
_TRANSIENT_ERRNOS = {
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.ENOTCONN,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ENOLCK,
}
# pyarrow gives the service's error code only in the message. S3 answers a request body that was
# damaged in transit with status 400, and a retry fixes that.
_PERMANENT_BUCKET_ERROR = re.compile(
    r"AWS Error (ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_\w+|SIGNATURE_DOES_NOT_MATCH)"
    r"|HTTP status (301|40[0-5])\)(?!.*(IncompleteBody|BadDigest))"
    r"|Bucket '[^']*' not found"
    r"|Status\((PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT)"
)


def is_transient_bucket_error(error: Exception) -> bool:
    """Return False for denied access, a missing bucket or an invalid request."""
    return isinstance(error, OSError) and not _PERMANENT_BUCKET_ERROR.search(str(error))


def raise_if_resource_error(error: BaseException, path: object) -> None:
    """Raise `ResourceError` if `error`, from local I/O on `path`, may not recur on a retry."""
    if not isinstance(error, OSError):
        return
    if error.errno in DISK_FULL_ERRNOS:
        raise ResourceError(
            f"the disk that holds {path} is full. Nothing is lost: free some space and run the "
            "same command again. The cache command can shrink a store"
        ) from None
    if error.errno in _TRANSIENT_ERRNOS:
        raise ResourceError(f"I/O failed on {error.filename or path}: {error.strerror}") from None


@contextmanager
def translate_local_errors(path: object) -> Iterator[None]:
    """Raise `ResourceError` or `InputError` for any `OSError` except `FileNotFoundError`."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise_if_resource_error(error, path)
        raise InputError(f"can't use {path}: {error}") from None
