"""What a link's driver says of it. /sys/class/net may show another namespace; this cannot."""

import array
import errno
import fcntl
import os
import struct
from typing import NamedTuple

from podnic.net.netlink.framing import as_text
from podnic.net.netns.namespace import Namespace

_SIOCETHTOOL, _GET_DRIVER_INFO = 0x8946, 3
_DRIVER_INFO = struct.Struct("=I32s64x32s64x")


class Driver(NamedTuple):
    name: str = ""
    bus_address: str = ""


def driver_of(namespace: Namespace, link_name: str) -> Driver:
    """Empty if the link has gone, or its driver does not say."""
    info = array.array("B", _DRIVER_INFO.pack(_GET_DRIVER_INFO, b"", b""))
    request = struct.pack("16sP16x", os.fsencode(link_name), info.buffer_info()[0])
    with namespace.netlink.connection(f"read the driver of {link_name}") as connection:
        try:
            fcntl.ioctl(connection, _SIOCETHTOOL, request)
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.EOPNOTSUPP):
                raise
    _, name, bus_address = _DRIVER_INFO.unpack(info)
    return Driver(as_text(name), as_text(bus_address))
