"""How a process comes by the job's key, which the gateway asks of every connection."""

import base64
import hashlib
import json
import os
import re
from pathlib import Path

from jaxmpi._bootstrap import beacon, coordinator, settings
from jaxmpi._bootstrap.errors import Error

_MARK = "jaxmpi "
_ANSWER_SECONDS = 10
_KEY = re.compile(rb"[0-9a-f]{32}")
_KEY_FILE = re.compile(r"\.jaxmpi-key-[0-9a-f]+")
_NOBODY = 65534  # NFS's root_squash gives root's files to this user.


def new_key() -> str:
    return os.urandom(16).hex()


def users_key() -> str | None:
    """A digest of JAXMPI_KEY. Unlike the user's text, it fits into a URL and may reach a log."""
    text = settings.key()
    return text and hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def new_files() -> list[str]:
    """Where the gateway may put the key for other nodes."""
    return [os.path.join(folder, f".jaxmpi-key-{os.urandom(8).hex()}") for folder in _folders()]


def _folders() -> list[str]:
    # At some sites the nodes do not see the first, and at some they cannot write the second.
    return list(dict.fromkeys([os.path.realpath("/proc/self/cwd"), os.path.expanduser("~")]))


def fetch(address: str, seconds: float) -> str | None:
    """Waits for the gateway, and asks it for the key. None if the coordinator has no gateway.

    With JAXMPI_KEY it asks whether that is right, as gRPC would try a wrong one without a word.
    """
    own, request = users_key(), "KEY\r\n"
    if own:
        request += f"Authorization: Basic {base64.b64encode(f'jaxmpi:{own}'.encode()).decode()}\r\n"
    name, port = coordinator.split(address)
    for _ in coordinator.attempts(seconds):
        heard = beacon.hear(name, int(port), _ANSWER_SECONDS, f"{request}\r\n")
        if heard and not heard.startswith(_MARK):
            if own:
                raise _differs(address, "has no key, and is open to anyone")
            return None
        if not heard.endswith("\n"):
            continue
        offer = json.loads(heard.removeprefix(_MARK))
        if offer.get("is_right"):
            return own
        if offer.get("is_shared") and not own:
            raise _differs(address, "wants a key, and JAXMPI_KEY is not set here")
        if own:
            raise _differs(address, "does not have this process's JAXMPI_KEY")
        return str(offer["key"]) if "key" in offer else _read(address, offer)
    raise Error(
        f"no coordinator answered at {address} within {seconds} s. Check that process 0 calls "
        "jax.distributed.initialize(), and can be reached there."
    )


def _differs(address: str, how: str) -> Error:
    return Error(
        f"the coordinator at {address} {how}. If it is this job's, give all processes the same "
        "JAXMPI_KEY, and jaxmpi. If it is another job's, choose another port."
    )


def _read(address: str, offer: dict[str, list[str]]) -> str:
    reasons = list(offer.get("failures", []))
    # Whoever answers names the files, so it must not get any other.
    for path in (Path(each) for each in offer["files"] if _KEY_FILE.fullmatch(Path(each).name)):
        # A container may have the same folder under another name.
        places = [path, *(Path(folder, path.name) for folder in _folders())]
        try:
            return _read_file(next(filter(os.path.lexists, places), path))
        except FileNotFoundError:
            reasons.append(f"this node does not see its files in {path.parent}")
        except OSError as error:
            reasons.append(f"this node cannot use its file in {path.parent} ({error.strerror})")
    raise Error(
        f"cannot get the key of the coordinator at {address}: {'; '.join(reasons)}. Give the job a "
        "key of its own, which needs no shared folder: put `export JAXMPI_KEY=$(openssl rand -hex "
        "16)` into the job's script, before the launch."
    )


def _read_file(path: Path) -> str:
    owners = (0, _NOBODY) if os.geteuid() == 0 else (os.geteuid(),)
    if path.is_symlink() or path.stat().st_uid not in owners:
        raise OSError(None, "it belongs to another user")
    if not _KEY.fullmatch(key := path.read_bytes()):
        raise OSError(None, "it holds no key")
    return key.decode()
