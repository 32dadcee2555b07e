"""The C declarations of each ABI, as scripts/generate_declarations.py writes them."""

from functools import cache
from pathlib import Path

import cffi

from rkagent_server.rkllm.library import Abi, Runtime
from rkagent_server.values.errors import LoadError
from rkagent_server.values.textfiles import decode_text


def packaged(abi: Abi) -> Path:
    return Path(__file__).with_name(f"abi_{abi.replace('.', '_')}.cdef")


def declarations_for(runtime: Runtime) -> cffi.FFI:
    return parse(runtime.declarations or packaged(runtime.abi))


@cache
def parse(path: Path) -> cffi.FFI:
    ffi = cffi.FFI()
    try:
        text = decode_text(path.read_bytes())
        if "#include" in text:
            raise ValueError("it looks like the header itself")
        ffi.cdef(text)
        for name in ("RKLLMParam", "RKLLMInput", "RKLLMInferParam", "RKLLMResult"):
            ffi.sizeof(name)
    except OSError as error:
        raise LoadError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, cffi.CDefError, cffi.FFIError) as error:
        reason = str(error).partition("\n")[0]
        raise LoadError(
            f"{path} is not what scripts/generate_declarations.py makes of rkllm.h: {reason}"
        ) from None
    return ffi


def abi_of(ffi: cffi.FFI) -> Abi:
    """Which way of calling the declarations ask for."""
    typedefs, _, _ = ffi.list_types()
    return "1.3" if "RKLLMCallback" in typedefs else "1.2"
