"""All code that uses wasmtime. It runs only in child processes: `work` compiles a module, and `main` runs one once.

Each run has its own process, because only a kill ends a module that sleeps in WASI, and so that a crash in native code
can't take the bot down. The bot and the child exchange lines of JSON. The bot first sends the request, and then an
answer to each call of a host function.
"""

import hashlib
import json
import math
import platform
import re
import resource
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wasmtime import Config, Engine, ExitTrap, Store, WasiConfig, WasmtimeError, component
from wasmtime.component import Component, Linker, Variant

HOST_INTERFACE = "threadhand:module/host@1.0.0"
HOST_FUNCTIONS = {"complete": 2, "fetch": 1}
"""The functions that the bot provides, and how many strings each takes."""
_WASI = re.compile(r"wasi:(cli|clocks|filesystem|io|random|sockets)/[\w-]+@0\.2\.\d+")
_COMPONENT_MAGIC = b"\0asm\x0d\0\x01\0"
_CACHE_MAX_AGE_SECONDS = 30 * 86400
_OVERHEAD_MEGABYTES = 256
_STDERR_TAIL_BYTES = 2000


def _engine() -> Engine:
    config = Config()
    config.consume_fuel = True
    return Engine(config)


def work(_: bytes, source: str, cache: str) -> bytes | str:
    """Compile and check a module. Return the name of its file in the cache as bytes, or as text why it is unusable."""
    try:
        wasm = Path(source).read_bytes()
        engine = _engine()
        if not wasm.startswith(_COMPONENT_MAGIC):
            is_core_module = wasm.startswith(b"\0asm\x01")
            return (
                "module.wasm is a core module, not a component" if is_core_module else "module.wasm is not WebAssembly"
            )
        key = hashlib.sha256(f"{version('wasmtime')} {_cpu_features()}\0".encode() + wasm).hexdigest()
        target = Path(cache, f"{key}.cwasm")
        try:
            # wasmtime refuses a file that is missing, incomplete or compiled with other settings.
            loaded = Component.deserialize_file(engine, str(target))
        except WasmtimeError:
            loaded = Component(engine, wasm)
            _write_cache_file(loaded.serialize(), target)
    except WasmtimeError as error:
        return f"module.wasm can't be compiled: {_root_cause(error)}"
    except OSError as error:
        return f"{error.filename or cache}: {error.strerror}"
    _prune_cache(target)
    return _interface_problem(loaded, engine) or target.name.encode()


def _cpu_features() -> str:
    """Return the processor's features.

    Native code uses them all, and replicas on other processors may share the cache.
    """
    with suppress(OSError):
        if features := re.search(r"^(flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return features[0]
    return platform.machine()


def _write_cache_file(code: bytearray, target: Path) -> None:
    """Write the file atomically, since another process may load it at any moment."""
    from storage.files import atomic  # A run starts this file as a script, with none of our packages on its path.

    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic.replace_file(target) as file:
        file.write(code)


def _prune_cache(used: Path) -> None:
    """Mark one file as used now, and delete the files that have not been used for long."""
    with suppress(OSError):
        used.touch()
        for file in used.parent.iterdir():
            if file.stat().st_mtime < time.time() - _CACHE_MAX_AGE_SECONDS:
                file.unlink()


def _interface_problem(loaded: Component, engine: Engine) -> str | None:
    """Return how the component's imports or exports differ from module.wit, or None."""
    for name, imported in loaded.type.imports(engine).items():
        if name == HOST_INTERFACE and isinstance(host := imported.ty, component.ComponentInstanceType):
            for function, export in host.exports(engine).items():
                if not _has_signature(export.ty, HOST_FUNCTIONS.get(function)):
                    return f"it imports {function}, but not as module.wit has it"
        elif not _WASI.fullmatch(name):
            return f"it imports {name}, which the bot does not provide"
    run = loaded.type.exports(engine).get("run")
    return None if run and _has_signature(run.ty, 1) else "it does not export run as module.wit has it"


def _has_signature(function: object, count: int | None) -> bool:
    """Whether `function` takes `count` strings and returns a `result<string, string>`."""
    if not isinstance(function, component.FuncType) or not isinstance(result := function.result, component.ResultType):
        return False
    types = [*(value_type for _, value_type in function.params), result.ok, result.err]
    return len(function.params) == count and all(isinstance(value_type, component.String) for value_type in types)


def _root_cause(error: WasmtimeError) -> str:
    """Return the last of the error's chain of causes, which follows a backtrace."""
    return re.sub(r"^\d+: ", "", str(error).rpartition("Caused by:")[2].strip().splitlines()[-1].strip())


def main() -> None:
    """Read a request from standard input, run its module, and send the outcome to standard output."""
    request = json.loads(sys.stdin.buffer.readline())
    stderr_tail = bytearray()
    signal.alarm(math.ceil(request["seconds"]) + 1)  # In case the bot is killed, and can't end this process.
    try:
        outcome = _run(request, stderr_tail)
        if not _send(request, outcome.tag, outcome.payload):
            _send(request, "too_long")
    except ExitTrap as error:
        _send(request, "crashed", f"it exited with status {error.code}", stderr_tail.decode(errors="replace"))
    except WasmtimeError as error:
        kind = "out_of_fuel" if "all fuel consumed" in _root_cause(error) else "crashed"
        _send(request, kind, _root_cause(error)[:300], stderr_tail.decode(errors="replace"))


def _run(request: dict[str, Any], stderr_tail: bytearray) -> Any:
    def keep(data: bytes) -> None:
        stderr_tail[:] = (stderr_tail + data)[-_STDERR_TAIL_BYTES:]

    engine = _engine()
    wasi = WasiConfig()
    loaded = Component.deserialize_file(engine, request["code"])
    wasi.stderr_custom = keep
    for path, guest_path, writable in request["folders"]:
        try:
            wasi.preopen_dir(path, guest_path, writable)
        except WasmtimeError:
            raise WasmtimeError(f"its folder {guest_path} can't be opened") from None
    store = Store(engine)
    linker = Linker(engine)
    store.set_wasi(wasi)
    store.set_fuel(request["fuel"])
    store.set_limits(memory_size=request["megabytes"] * 2**20)
    # That limit applies to each memory alone. A module may have many, and tables too, so limit the process as well.
    with suppress(ValueError, OSError):
        max_bytes = (request["megabytes"] + _OVERHEAD_MEGABYTES) * 2**20 + Path(request["code"]).stat().st_size
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    linker.add_wasip2()
    with linker.root() as root, root.add_instance(HOST_INTERFACE) as host:
        for name in HOST_FUNCTIONS:
            host.add_func(name, partial(_call_host, request, name))
    run = linker.instantiate(store, loaded).get_func(store, "run")
    assert run
    return run(store, request["input"])


def _call_host(request: dict[str, Any], function_name: str, _: object, *texts: str) -> Variant:
    if not _send(request, function_name, *texts):
        return Variant("err", f"That is over {request['max_bytes']:,} bytes.")
    return Variant(*json.loads(sys.stdin.buffer.readline()))


def _send(request: dict[str, Any], kind: str, *texts: str) -> bool:
    """Send a message to the bot. If its texts are too long, send nothing and return False."""
    if sum(len(text.encode()) for text in texts) > int(request["max_bytes"]):
        return False
    print(json.dumps([kind, *texts]), flush=True)
    return True


if __name__ == "__main__":
    main()
