"""dxc.py LIBRARY FILE...: compiles HLSL as wgpu has DXC do, and prints the rejected files' errors as JSON."""

import ctypes
import json
import sys
import uuid
from ctypes import POINTER, byref, c_int32, c_size_t, c_uint32, c_void_p, c_wchar_p
from pathlib import Path

ARGUMENTS = ["-E", "main", "-T", "cs_6_2", "-HV", "2018", "-no-warnings", "-Ges"]
CLSID_COMPILER = uuid.UUID("73e22d93-e6ce-47f3-b5bf-f0664f39c1b0").bytes_le
IID_COMPILER3 = uuid.UUID("228b4687-5a6a-4730-900c-9702b2203f54").bytes_le
IID_RESULT = uuid.UUID("58346cda-dde7-4497-9461-6f87af5e0659").bytes_le
UTF8 = 65001

# Places in the COM interfaces' method tables. In this build for Linux, a destructor takes two of them.
RELEASE = 2
COMPILE = 5
GET_STATUS = 5
GET_ERROR_BUFFER = 7
GET_BUFFER_POINTER = 5
GET_BUFFER_SIZE = 6


class Buffer(ctypes.Structure):
    _fields_ = [("text", ctypes.c_char_p), ("size", c_size_t), ("encoding", c_uint32)]


def call(interface, method, *arguments, returns=c_int32):
    table = ctypes.cast(interface, POINTER(POINTER(c_void_p)))[0]
    return ctypes.CFUNCTYPE(returns)(table[method])(interface, *arguments)


def errors(compiler, source):
    """None if the source compiles."""
    result = c_void_p()
    buffer = Buffer(source, len(source), UTF8)
    arguments = (c_wchar_p * len(ARGUMENTS))(*ARGUMENTS)
    code = call(compiler, COMPILE, byref(buffer), arguments, len(ARGUMENTS), None, IID_RESULT, byref(result))
    assert code == 0
    status = c_int32(-1)
    call(result, GET_STATUS, byref(status))
    message = None
    if status.value != 0:
        blob = c_void_p()
        call(result, GET_ERROR_BUFFER, byref(blob))
        start = call(blob, GET_BUFFER_POINTER, returns=c_void_p)
        message = ctypes.string_at(start, call(blob, GET_BUFFER_SIZE, returns=c_size_t)).decode()
    call(result, RELEASE)
    return message


library, *files = sys.argv[1:]
compiler = c_void_p()
assert ctypes.CDLL(library).DxcCreateInstance(CLSID_COMPILER, IID_COMPILER3, byref(compiler)) == 0
outcomes = {Path(file).stem: errors(compiler, Path(file).read_bytes()) for file in files}
print(json.dumps({name: message for name, message in outcomes.items() if message is not None}))
