"""A key and a certificate for one job, by which the coordinator and the ranks know each other."""

import datetime
import os
from typing import NamedTuple

from jaxmpi import _native
from jaxmpi._bootstrap.errors import Error
from jaxmpi._bootstrap.mpi.session import Comm

# The certificate names this, and no host, so it holds at whichever address the coordinator has.
NAME_PREFIX = "spiffe://jaxmpi/"


class Files(NamedTuple):
    key: str
    certificate: str  # It signs itself, so it is the authority too.


def share(world: Comm, root: int) -> Files:
    return Files(
        *map(_in_memory, world.broadcast_json(make() if world.rank == root else None, root))
    )


def _in_memory(text: str) -> str:
    """A file in no file system. It stays open, as gRPC reads it again from time to time."""
    descriptor = _native.create_arena()  # conda's Python lacks os.memfd_create.
    os.ftruncate(descriptor, 0)
    os.fchmod(descriptor, 0o400)
    os.write(descriptor, text.encode())
    return f"/proc/self/fd/{descriptor}"


def make() -> tuple[str, str]:
    try:  # Here, so that only one rank reads these files.
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec
    except ImportError as error:
        raise Error(
            f"cannot make the coordinator's credentials ({error}). Run `pip install cryptography`, "
            "or go without them: JAXMPI_TUNE=credentials=off."
        ) from None

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "jaxmpi")])
    uri = x509.UniformResourceIdentifier(f"{NAME_PREFIX}rank")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        # The key ends with the job, and the nodes' clocks may be wrong.
        .not_valid_before(datetime.datetime.min.replace(year=1970))
        .not_valid_after(datetime.datetime.max.replace(microsecond=0))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.SubjectAlternativeName([uri]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret.decode(), certificate.public_bytes(pem).decode()
