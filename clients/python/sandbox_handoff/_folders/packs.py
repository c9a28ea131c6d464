"""Packs and frames, as docs/format.md lays them out."""

import json
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import brotli

from .._errors import HandoffError
from .tree import sha256, to_json

BLOCK_BYTES = 1024 * 1024
MAX_FRAME_BYTES = 96 * 1024 * 1024
PACK = struct.Struct(">5sI")
FRAME = struct.Struct(">5sII")


def encode_pack(objects: Iterable[tuple[str, bytes]]) -> bytes:
    groups: list[list[tuple[str, bytes]]] = []
    held = BLOCK_BYTES
    for digest, data in objects:
        if held >= BLOCK_BYTES or len(data) >= BLOCK_BYTES:
            groups.append([])
            held = 0
        groups[-1].append((digest, data))
        held += len(data)
    described, blocks = [], []
    for group in groups:
        raw = b"".join(data for _, data in group)
        packed = brotli.compress(raw, quality=1, lgwin=20)
        codec, block = ("brotli", packed) if len(packed) < len(raw) * 0.97 else ("none", raw)
        places, offset = [], 0
        for digest, data in group:
            places.append((digest, offset, len(data)))
            offset += len(data)
        described.append({"codec": codec, "length": len(block), "rawLength": len(raw), "objects": places})
        blocks.append(block)
    index = to_json({"blocks": described})
    return b"".join([PACK.pack(b"HOPK\x01", len(index)), index, *blocks])


def decode_pack(pack: bytes) -> Iterator[tuple[str, bytes]]:
    """Each object, once it has matched its digest."""
    try:
        magic, length = PACK.unpack_from(pack)
        if magic != b"HOPK\x01":
            raise ValueError("it is not in format 1")
        position = PACK.size + length
        for block in json.loads(pack[PACK.size : position])["blocks"]:
            stored = pack[position : position + block["length"]]
            position += block["length"]
            raw = brotli.decompress(stored) if block["codec"] == "brotli" else stored
            for digest, offset, size in block["objects"]:
                data = raw[offset : offset + size]
                if (observed := sha256(data)) != digest:
                    raise ValueError(f"expected sha256:{digest} but read sha256:{observed}")
                yield digest, data
    except (ValueError, KeyError, TypeError, struct.error, brotli.error) as error:
        raise HandoffError("content_corrupt", f"a pack arrived damaged ({error})") from error


def read_frames(stream: Iterable[bytes]) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Each whole frame's header and body."""
    held = bytearray()
    for chunk in stream:
        held += chunk
        while len(held) >= FRAME.size:
            magic, header_bytes, body_bytes = FRAME.unpack_from(held)
            body_at = FRAME.size + header_bytes
            if magic != b"HOFR\x01" or body_at + body_bytes > MAX_FRAME_BYTES:
                raise HandoffError("invalid_frame", "a download is not a row of frames; check any proxy on the way")
            if len(held) < body_at + body_bytes:
                break
            try:
                header = json.loads(held[FRAME.size : body_at])
            except ValueError as error:
                raise HandoffError("invalid_frame", "a frame's header is not JSON") from error
            body = bytes(held[body_at : body_at + body_bytes])
            del held[: body_at + body_bytes]
            yield header, body
