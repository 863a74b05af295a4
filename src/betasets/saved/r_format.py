"""Parse R's binary serialisation format without R, and serialise it again as data alone.

R receives only the output of `serialize_rds`, so it cannot find anything that `parse_rds` did not.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betasets._base.arrays import Array
from betasets.saved.checks import UnsafeError

# R's type codes.
SYMBOL, PAIRLIST, CALL, CHARSXP, LOGICAL, INTEGER, DOUBLE = 1, 2, 6, 9, 10, 13, 14
TEXT, LIST, S4, ALTREP, GLOBAL_ENV, NULL, REFERENCE = 16, 19, 25, 238, 253, 254, 255
_IS_OBJECT, _HAS_ATTRIBUTES, _HAS_TAG = 1 << 8, 1 << 9, 1 << 10
_ENCODING_MASK, _ASCII = 0b1001110 << 12, 1 << 18
_ITEM_SIZES = {LOGICAL: 4, INTEGER: 4, DOUBLE: 8}
_INT, _INT_PAIR = struct.Struct("<i"), struct.Struct("<ii")
# A sequence such as 1:n is stored in a few bytes, whatever its length.
_MAX_EXPANDED_LENGTH = 100_000_000


@dataclass(slots=True)
class Node:
    """An R object. `data` is the bytes of numbers, a list of nodes, or a list of (flags, bytes)."""

    r_type: int
    data: Any = ()
    attributes: dict[str, Node] = field(default_factory=dict)

    @classmethod
    def from_array(cls, values: Array) -> Node:
        r_type, dtype = (DOUBLE, "<f8") if values.dtype.kind == "f" else (INTEGER, "<i4")
        return cls(r_type, values.astype(dtype).tobytes("F"))

    def __len__(self) -> int:
        return len(self.data) // _ITEM_SIZES.get(self.r_type, 1)

    def __getitem__(self, name: str) -> Node:
        """Return the first element with this name, as R's `[[` does."""
        if name not in self.names:
            raise UnsafeError(f"element {name} is missing")
        return self.get_items()[self.names.index(name)]

    @property
    def names(self) -> list[str]:
        return self.get_attribute("names").get_strings()

    @property
    def has_text(self) -> bool:
        """Whether this is a character vector, or a list that contains one at any depth."""
        return any(x.has_text for x in self.data) if self.r_type == LIST else self.r_type == TEXT

    def remove_item(self, name: str) -> None:
        if name in self.names:
            index = self.names.index(name)
            del self.data[index], self.attributes["names"].data[index]

    def iter_nodes(self) -> Iterator[Node]:
        """Yield this node, its elements and its attributes, recursively. Each may be modified."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += node.attributes.values()
            stack += node.data if node.r_type == LIST else ()

    def get_attribute(self, name: str) -> Node:
        return self.attributes.get(name, Node(NULL))

    def get_items(self) -> list[Node]:
        if self.r_type != LIST:
            raise UnsafeError(f"expected a list, found R type {self.r_type}")
        return list(self.data)

    def get_strings(self) -> list[str]:
        if self.r_type not in (TEXT, NULL):
            raise UnsafeError(f"expected a character vector, found R type {self.r_type}")
        return ["NA" if text is None else text.decode(errors="replace") for _, text in self.data]

    def get_numbers(self) -> Array:
        """Return a flat array, in column-major order."""
        if self.r_type not in _ITEM_SIZES:
            raise UnsafeError(f"expected a numeric vector, found R type {self.r_type}")
        return np.frombuffer(self.data, "<f8" if self.r_type == DOUBLE else "<i4")


def parse_rds(content: bytes) -> tuple[bytes, Node]:
    """Return the header and the object. Calls and S4 objects are parsed so as to be removed."""
    reader = _Reader(content)
    try:
        if bytes(reader.read_bytes(2)) != b"B\n" or (version := reader.read_int()) not in (2, 3):
            raise UnsafeError("the model is not in R's binary format, version 2 or 3")
        reader.read_bytes(8)  # The writer's and the minimum reader's versions of R.
        if version == 3:
            reader.read_bytes(reader.read_int())  # The name of the native encoding.
        return content[: reader.offset], reader.read_node()
    except struct.error, IndexError, AttributeError, RecursionError:
        raise UnsafeError(f"the serialised R object is malformed at byte {reader.offset}") from None


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.offset, self._content = 0, memoryview(content)
        self._symbols: list[Node] = []
        self._expanded_length = 0

    def read_bytes(self, n_bytes: int) -> memoryview:
        start, self.offset = self.offset, self.offset + n_bytes
        if not start <= self.offset <= len(self._content):
            raise IndexError
        return self._content[start : self.offset]

    def read_int(self) -> int:
        value: int = _INT.unpack_from(self._content, self.offset)[0]
        self.offset += 4
        return value

    def read_node(self) -> Node:
        flags = self.read_int()
        r_type = flags & 255
        if r_type in _ITEM_SIZES:
            node = Node(r_type, self.read_bytes(self.read_int() * _ITEM_SIZES[r_type]))
        elif r_type in (LIST, TEXT):
            read_item = self.read_node if r_type == LIST else self._read_string
            node = Node(r_type, [read_item() for _ in range(self.read_int())])
        elif r_type == S4:
            node = Node(r_type)
        else:
            return self._read_special_node(r_type, flags)
        if flags & _HAS_ATTRIBUTES:
            node.attributes = self._read_attributes()
        return node

    def _read_special_node(self, r_type: int, flags: int) -> Node:
        """Read a type that does not have a vector's layout of data followed by attributes."""
        if r_type in (NULL, GLOBAL_ENV):
            return Node(r_type)
        if r_type == SYMBOL:
            self._symbols.append(Node(r_type, self._read_string()[1]))
            return self._symbols[-1]
        if r_type == REFERENCE:
            return self._symbols[(flags >> 8) - 1]
        if r_type in (PAIRLIST, CALL):
            if flags & _HAS_ATTRIBUTES:
                self._read_attributes()
            tag = self.read_node() if flags & _HAS_TAG else Node(NULL)
            return Node(r_type, (tag, self.read_node(), self.read_node()))
        if r_type == ALTREP:
            node = self._expand_altrep(self.read_node().data[1].data, self.read_node())
            return Node(node.r_type, node.data, self._read_attributes())
        raise UnsafeError(f"the model contains an R object of type {r_type}, which is not data")

    def _read_string(self) -> tuple[int, bytes | None]:
        """Return the encoding flags and the bytes, which are None for NA."""
        flags, length = _INT_PAIR.unpack(self.read_bytes(8))
        if flags & 0xFFF != CHARSXP:
            raise IndexError
        return flags & _ENCODING_MASK, None if length == -1 else bytes(self.read_bytes(length))

    def _read_attributes(self) -> dict[str, Node]:
        attributes, tail = {}, self.read_node()
        while tail.r_type == PAIRLIST and tail.data[0].r_type == SYMBOL:
            tag, value, tail = tail.data
            attributes[tag.data.decode(errors="replace")] = value
        return attributes

    def _expand_altrep(self, name: bytes, state: Node) -> Node:
        """Return the ordinary vector for an instance of base R's ALTREP class `name`."""
        if name in (b"wrap_logical", b"wrap_integer", b"wrap_real", b"wrap_string", b"wrap_list"):
            return state.get_items()[0]
        if name == b"deferred_string" and state.r_type == PAIRLIST:
            numbers = state.data[1].get_numbers().tolist()
            return Node(TEXT, [(_ASCII, b"%.15g" % number) for number in numbers])
        if name in (b"compact_intseq", b"compact_realseq"):
            length, start, step = state.get_numbers()
            self._expanded_length += abs(length)
            if self._expanded_length <= _MAX_EXPANDED_LENGTH:
                values = start + step * np.arange(length)
                return Node.from_array(values.astype(int) if name == b"compact_intseq" else values)
        raise UnsafeError("the model contains an unsupported or oversized ALTREP vector")


def serialize_rds(header: bytes, root: Node) -> bytes:
    """Serialise NULL, logicals, numbers, strings and lists; raise UnsafeError for other types."""
    chunks = [header]
    _write_node(root, chunks)
    return b"".join(chunks)


def _write_node(node: Node, chunks: list[bytes]) -> None:
    if node.r_type == NULL:
        chunks.append(_INT.pack(NULL))
        return
    flags = node.r_type
    if node.attributes:
        _check_dimensions(node)
        flags |= _HAS_ATTRIBUTES | (_IS_OBJECT if "class" in node.attributes else 0)
    chunks.append(_INT_PAIR.pack(flags, len(node)))
    if node.r_type in _ITEM_SIZES:
        chunks.append(node.data)
    elif node.r_type == TEXT:
        chunks.extend(_pack_string(*string) for string in node.data)
    elif node.r_type == LIST:
        for item in node.data:
            _write_node(item, chunks)
    else:
        raise UnsafeError("the model contains an R call, symbol, environment or S4 object")
    if node.attributes:
        for name, value in node.attributes.items():
            chunks += [_INT_PAIR.pack(PAIRLIST | _HAS_TAG, SYMBOL), _pack_string(0, name.encode())]
            _write_node(value, chunks)
        chunks.append(_INT.pack(NULL))


def _pack_string(encoding: int, text: bytes | None) -> bytes:
    return _INT_PAIR.pack(CHARSXP | encoding, -1 if text is None else len(text)) + (text or b"")


def _check_dimensions(node: Node) -> None:
    """Validate dim, dimnames and names, as R does on assignment but not on deserialisation."""
    dim, dimnames = node.get_attribute("dim"), node.get_attribute("dimnames")
    shape = dim.get_numbers().tolist() if dim.r_type == INTEGER else []
    is_valid = dim.r_type == NULL or (min(shape, default=-1) >= 0 and math.prod(shape) == len(node))
    if dimnames.r_type != NULL:
        counts = [len(names.get_strings()) for names in dimnames.get_items()]
        is_valid &= len(counts) == len(shape)
        is_valid &= all(count in (0, size) for count, size in zip(counts, shape, strict=False))
    if not is_valid or ("names" in node.attributes and len(node.names) != len(node)):
        raise UnsafeError(f"an array's names or dimensions do not match its length, {len(node)}")
