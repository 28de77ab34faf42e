"""A small mutator with no coverage feedback, so that the same seed always gives the same inputs."""

from __future__ import annotations

import random
import re

_NUMBERS = (0, 1, 2, 0x7F, 0xFF, 0x1000, 0x7FFF, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 1 << 63, (1 << 64) - 1)
_WORDS = (
    *(bytes([mark]) for mark in b"\0\n\r\t /\\.,:;-+*&!@$#%'\"(){}[]\xff"),
    *(b"..", b"../", b"\xc2\xb2", b"\xe2\x80\xa8", b"1e999", b"null", b"$ORIGIN"),
    *(mark * 5000 for mark in (b"9", b"(", b"[", b"-")),  # past Python's limits on digits and recursion
)


def mutate(seed: bytes, choices: random.Random) -> bytes:
    """Return the seed with a few random changes."""
    data = bytearray(seed)
    is_text = b"\0" not in seed
    for _ in range(choices.choice((1, 1, 2, 4))):
        change = choices.choice(_TEXT_CHANGES if is_text else _BINARY_CHANGES)
        if data:
            change(data, choices.randrange(len(data)), choices)
    return bytes(data)


def _flip_bit(data: bytearray, at: int, choices: random.Random) -> None:
    data[at] ^= 1 << choices.randrange(8)


def _set_number(data: bytearray, at: int, choices: random.Random) -> None:
    width = choices.choice((1, 2, 4, 8))
    at -= at % choices.choice((1, width))
    old = int.from_bytes(data[at : at + width], "little")
    number = choices.choice((*_NUMBERS, len(data), old + 8, old - 8, old * 2))
    data[at : at + width] = (number % 256**width).to_bytes(width, "little")


def _overwrite_with_own_part(data: bytearray, at: int, choices: random.Random) -> None:
    start = choices.randrange(len(data))
    part = data[start : start + choices.randrange(1, 64)]
    data[at : at + len(part)] = part


def _remove(data: bytearray, at: int, choices: random.Random) -> None:
    del data[at : at + choices.choice((1, 4, 20, len(data)))]


def _insert_word(data: bytearray, at: int, choices: random.Random) -> None:
    data[at:at] = choices.choice(_WORDS)


def _replace_word(data: bytearray, at: int, choices: random.Random) -> None:
    if words := list(re.finditer(rb"\w+", bytes(data))):
        start, end = choices.choice(words).span()
        data[start:end] = choices.choice((choices.choice(_WORDS), choices.choice(words)[0]))


_BINARY_CHANGES = (_flip_bit, _set_number, _set_number, _set_number, _overwrite_with_own_part, _remove)
_TEXT_CHANGES = (_flip_bit, _insert_word, _replace_word, _replace_word, _overwrite_with_own_part, _remove)
