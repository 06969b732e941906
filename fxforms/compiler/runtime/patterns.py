"""Patterns that arguments must match, and the native function that matches them.

Matching checks a whole tree of arguments and finds the data of its arrays, in tens of nanoseconds
for each leaf. It reads NumPy's array struct, whose layout is part of NumPy 2's ABI.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fxforms.compiler.llvm.builder import NULL, Function, LlvmModule, Reg, i64, literal
from fxforms.compiler.runtime.structs import at, read, word, write
from fxforms.core.types import ArrayType

# Offsets in Python objects. A scalar's value and a tuple's length come straight after the header.
_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
ARRAY_DATA = _HEADER
_ARRAY_NDIM, _ARRAY_SHAPE, _ARRAY_DTYPE, _ARRAY_FLAGS = (_HEADER + n for n in (8, 16, 40, 48))
_C_CONTIGUOUS_AND_ALIGNED = 0x0001 | 0x0100
_PY_EQ = 2

_LEAF, _CONSTANT, _TUPLE, _LIST, _DICT, _TAKEN_APART = range(6)
_NO, _YES = literal("i1", 0), literal("i1", 1)


class Pattern(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int64),
        ("type", ctypes.py_object),  # exactly: a subclass doesn't match
        ("scalar_type", ctypes.py_object),
        ("value", ctypes.py_object),  # a leaf's dtype, the constant, or the function
        ("length", ctypes.c_int64),
        ("items", ctypes.c_void_p),  # a leaf's shape, or the addresses of the children
        ("slot", ctypes.c_int64),
        ("any_layout", ctypes.c_int64),
    )


def _with_items(items: Sequence[int], children: Sequence[Pattern], **fields: object) -> Pattern:
    table = (ctypes.c_int64 * len(items))(*items)
    pattern = Pattern(items=ctypes.addressof(table), **fields)
    pattern.referents = table, tuple(children)
    return pattern


def leaf(slot: int, type: ArrayType, cls: type | None = None, any_layout: bool = True) -> Pattern:
    """The input in this position: an ndarray or a NumPy scalar, or only a `cls` if that is given.

    `cls` may also be `float` or `complex`, which are laid out as NumPy's scalars are. Without
    `any_layout`, an array must be C-contiguous and aligned.
    """
    array_type = np.ndarray if cls in (None, np.ndarray) else None
    scalar_type = None if type.shape or cls is np.ndarray else cls or type.dtype.type
    pattern = _with_items(type.shape, (), kind=_LEAF, type=array_type, scalar_type=scalar_type)
    pattern.value, pattern.length = type.dtype, type.ndim
    pattern.slot, pattern.any_layout = slot, any_layout
    return pattern


def constant(value: object) -> Pattern:
    """This very object or, for an int or a str, an equal one."""
    by_value = type(value) in (int, str)
    return Pattern(kind=_CONSTANT, type=type(value) if by_value else None, value=value)


def container(cls: type, children: Sequence[Pattern]) -> Pattern:
    """A tuple, namedtuple, list or dict. A dict's children are each key and then its value."""
    kind = _DICT if cls is dict else _LIST if cls is list else _TUPLE
    addresses = [ctypes.addressof(child) for child in children]
    return _with_items(addresses, children, kind=kind, type=cls, length=len(children))


def taken_apart(cls: type, function: Callable[[Any], object], parts: Pattern) -> Pattern:
    """An object of this class, for which the result of a Python function matches `parts`."""
    addresses = [ctypes.addressof(parts)]
    return _with_items(addresses, [parts], kind=_TAKEN_APART, type=cls, value=function)


def child_pattern(f: Function, pattern: Reg, position: Reg) -> Reg:
    return read(f, word(f, read(f, pattern, Pattern.items, "ptr"), position), type="ptr")


def define_match(module: LlvmModule) -> Function:
    """`i1 match(pattern, object, ptr buffers, ptr objects)`.

    For each leaf it stores the address of the data in `buffers`, and a new reference in `objects`.
    The address is null if the array must first be copied. If it gives false, a Python exception may
    be set.
    """
    f = module.function("match", "i1", ["ptr"] * 4)
    pattern, value, buffers, objects = f.args
    kind, length = read(f, pattern, Pattern.kind), read(f, pattern, Pattern.length)
    cls, wanted = read(f, value, _TYPE, "ptr"), read(f, pattern, Pattern.value, "ptr")

    def require(opcode: str, x: Reg, y: Reg | int) -> None:
        f.return_if(f.binary("xor", f.compare(opcode, x, y), _YES), _NO)

    def require_equal(x: Reg) -> None:
        equal = f.call("PyObject_RichCompareBool", [x, wanted, literal("i32", _PY_EQ)], "i32")
        require("icmp eq", equal, 1)

    def require_child(position: Reg, child: Reg) -> None:
        # Python code may run while a child is matched, and change the container meanwhile.
        require("icmp ne", child, NULL)
        f.call("Py_IncRef", [child])
        matches = f.call(f, [child_pattern(f, pattern, position), child, buffers, objects])
        f.call("Py_DecRef", [child])
        require("icmp eq", matches, _YES)

    def accept_leaf(condition: Reg, data: Reg) -> None:
        with f.when(condition):
            slot = read(f, pattern, Pattern.slot)
            write(f, word(f, buffers, slot), 0, data)
            write(f, word(f, objects, slot), 0, value)
            f.call("Py_IncRef", [value])
        f.return_if(condition, _YES)

    is_scalar = f.compare("icmp eq", cls, read(f, pattern, Pattern.scalar_type, "ptr"))
    accept_leaf(is_scalar, at(f, value, _HEADER))
    is_constant = f.compare("icmp eq", kind, _CONSTANT)
    f.return_if(f.binary("and", is_constant, f.compare("icmp eq", value, wanted)), _YES)
    require("icmp eq", cls, read(f, pattern, Pattern.type, "ptr"))

    with f.when(f.compare("icmp eq", kind, _LEAF)):
        require("icmp eq", f.convert("sext", read(f, value, _ARRAY_NDIM, "i32"), "i64"), length)
        flags = f.binary("and", read(f, value, _ARRAY_FLAGS, "i32"), _C_CONTIGUOUS_AND_ALIGNED)
        is_usable = f.compare("icmp eq", flags, _C_CONTIGUOUS_AND_ALIGNED)
        may_copy = f.compare("icmp ne", read(f, pattern, Pattern.any_layout), 0)
        require("icmp eq", f.binary("or", is_usable, may_copy), _YES)
        require_equal(read(f, value, _ARRAY_DTYPE, "ptr"))
        shapes = read(f, value, _ARRAY_SHAPE, "ptr"), read(f, pattern, Pattern.items, "ptr")
        with f.loop(0, length) as (axis, _):
            require("icmp eq", *(read(f, word(f, shape, axis)) for shape in shapes))
        accept_leaf(_YES, f.select(is_usable, read(f, value, ARRAY_DATA, "ptr"), NULL))
    with f.when(is_constant):
        require_equal(value)
    for sequence, get_item in ((_TUPLE, "PyTuple_GetItem"), (_LIST, "PyList_GetItem")):
        with f.when(f.compare("icmp eq", kind, sequence)):
            require("icmp eq", read(f, value, _HEADER), length)
            with f.loop(0, length) as (position, _):
                require_child(position, f.call(get_item, [value, position], "ptr"))
    with f.when(f.compare("icmp eq", kind, _DICT)):
        require("icmp eq", f.binary("mul", f.call("PyDict_Size", [value], "i64"), 2), length)
        cursor, key, item = (f.stack_slot("i64", align=8) for _ in range(3))
        write(f, cursor, 0, i64(0))
        with f.loop(0, length, step=2) as (position, _):
            require("icmp ne", f.call("PyDict_Next", [value, cursor, key, item], "i32"), 0)
            require_child(position, read(f, key, type="ptr"))
            require_child(f.binary("add", position, 1), read(f, item, type="ptr"))
    with f.when(f.compare("icmp eq", kind, _TAKEN_APART)):
        parts = f.call("PyObject_CallOneArg", [wanted, value], "ptr")
        require("icmp ne", parts, NULL)
        matches = f.call(f, [child_pattern(f, pattern, i64(0)), parts, buffers, objects])
        f.call("Py_DecRef", [parts])
        require("icmp eq", matches, _YES)
    f.do(f"ret {_YES}")
    return f
