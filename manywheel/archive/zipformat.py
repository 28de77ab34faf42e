"""The records of a ZIP file, as PKWARE's APPNOTE lays them out."""

from __future__ import annotations

import stat
import struct
import time
from typing import NamedTuple

LOCAL_HEADER = struct.Struct("<4sHHHIIIIHH")
CENTRAL_HEADER = struct.Struct("<4sHHHHIIIIHHHHHII")
END = struct.Struct("<4sHHHHIIH")
END64 = struct.Struct("<4sQHHIIQQQQ")
END64_LOCATOR = struct.Struct("<4sIQI")

LOCAL_MAGIC = b"PK\x03\x04"
CENTRAL_MAGIC = b"PK\x01\x02"
END_MAGIC = b"PK\x05\x06"
END64_MAGIC = b"PK\x06\x06"
END64_LOCATOR_MAGIC = b"PK\x06\x07"

STORED = 0
DEFLATED = 8
ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800
ZIP64_EXTRA = 1
MAX_16 = 0xFFFF
MAX_32 = 0xFFFFFFFF

_FIRST_DOS_SECOND = 315532800  # 1980
_LAST_DOS_SECOND = 4354819198  # 2107


class Member(NamedTuple):
    name: str
    method: int
    crc: int
    size: int
    compressed_size: int
    mode: int
    timestamp: int  # DOS date in the high half, DOS time in the low
    offset: int
    spelling: bytes | None = None  # the name as stored, if that is not `name` in UTF-8

    @property
    def raw_name(self) -> bytes:
        return self.name.encode() if self.spelling is None else self.spelling

    @property
    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)


def dos_timestamp(epoch_seconds: int) -> int:
    moment = time.gmtime(min(max(epoch_seconds, _FIRST_DOS_SECOND), _LAST_DOS_SECOND))
    date = (moment.tm_year - 1980) << 9 | moment.tm_mon << 5 | moment.tm_mday
    return date << 16 | moment.tm_hour << 11 | moment.tm_min << 5 | moment.tm_sec // 2
