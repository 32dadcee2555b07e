"""The C declarations of each ABI, as scripts/generate_declarations.py writes them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import cffi

from rkagent_server.values.errors import LoadError
from rkagent_server.values.model_files import read_text

Abi = Literal["1.2", "1.3"]


@dataclass(frozen=True)
class Runtime:
    path: Path
    version: str
    abi: Abi
    declarations: Path | None = None  # the user's own, in place of the packaged ones


def packaged(abi: Abi) -> Path:
    return Path(__file__).with_name(f"abi_{abi.replace('.', '_')}.cdef")


def declarations_for(runtime: Runtime) -> cffi.FFI:
    return parse(runtime.declarations or packaged(runtime.abi))


@cache
def parse(path: Path) -> cffi.FFI:
    ffi = cffi.FFI()
    text = read_text(path)
    try:
        if "#include" in text:
            raise ValueError("it looks like the header itself")
        ffi.cdef(text)
        for name in ("RKLLMParam", "RKLLMInput", "RKLLMInferParam", "RKLLMResult"):
            ffi.sizeof(name)
    except (ValueError, cffi.CDefError, cffi.FFIError) as error:
        reason = str(error).partition("\n")[0]
        raise LoadError(
            f"{path} is not what scripts/generate_declarations.py makes of rkllm.h: {reason}",
            lasting=True,
        ) from None
    return ffi


def abi_of(ffi: cffi.FFI) -> Abi:
    """Which way of calling the declarations ask for."""
    typedefs, _, _ = ffi.list_types()
    return "1.3" if "RKLLMCallback" in typedefs else "1.2"
