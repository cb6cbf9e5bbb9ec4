"""Tiny WebAssembly components for `module.wit`, and the example as componentize-py builds it."""

import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from wasmtime import wat2wasm

from tests.support.real.installer import once
from tests.support.real.programs import ROOT

EXAMPLES = ROOT / "examples" / "wasm"
BUILD = "componentize-py -d ../module.wit -w module componentize app -o module.wasm"
_RESULT = "(result (result string (error string)))"
_ABI = '(memory (core memory $heap "memory")) (realloc (core func $heap "realloc"))'


def component(body, imports="", functions=None):
    """`body` has its input at `$at`, `$size` bytes long. It leaves its result at address 0, as `$give` does.

    `functions` has, for each name in `body`, the imported function and its core type.
    """
    functions = (functions or {}) | {
        "complete": ('$host "complete"', "(param i32 i32 i32 i32 i32)"),
        "fetch": ('$host "fetch"', "(param i32 i32 i32)"),
    }
    lowered = (f"(core func ${name} (canon lower (func {each}) {_ABI}))" for name, (each, _) in functions.items())
    return wat2wasm(f"""(component
      (import "threadhand:module/host@1.0.0" (instance $host
        (export "complete" (func (param "instructions" string) (param "text" string) {_RESULT}))
        (export "fetch" (func (param "url" string) {_RESULT}))))
      {imports}
      (core module $heap
        (memory (export "memory") 64)
        (global $top (mut i32) (i32.const 1024))
        (func (export "realloc") (param i32 i32 i32 i32) (result i32)
          (global.get $top)
          (global.set $top (i32.and (i32.add (global.get $top) (i32.add (local.get 3) (i32.const 8))) (i32.const -8)))))
      (core instance $heap (instantiate $heap))
      {" ".join(lowered)}
      (core module $main
        (import "heap" "memory" (memory 1))
        {" ".join(f'(import "bot" "{name}" (func ${name} {shape}))' for name, (_, shape) in functions.items())}
        (data (i32.const 512) "Be brief.")
        (func $give (param $failed i32) (param $at i32) (param $size i32)
          (i32.store (i32.const 0) (local.get $failed))
          (i32.store (i32.const 4) (local.get $at))
          (i32.store (i32.const 8) (local.get $size)))
        (func (export "run") (param $at i32) (param $size i32) (result i32) (local $it i32) {body} (i32.const 0)))
      (core instance $main (instantiate $main (with "heap" (instance $heap))
        (with "bot" (instance {" ".join(f'(export "{name}" (func ${name}))' for name in functions)}))))
      (func (export "run") (param "input" string) {_RESULT} (canon lift (core func $main "run") {_ABI})))""")


def _enum(cases):
    return f"(enum {' '.join(f'{chr(34)}{each}{chr(34)}' for each in cases.split())})"


_INPUT = "(local.get $at) (local.get $size)"
_ECHO = f"(call $give (i32.const 0) {_INPUT})"
_ASK = f"(call $complete (i32.const 512) (i32.const 9) {_INPUT} (i32.const 0))"
_POLL = """(import "wasi:io/poll@0.2.0" (instance $poll
    (export "pollable" (type $p (sub resource)))
    (export "[method]pollable.block" (func (param "self" (borrow $p))))))
  (alias export $poll "pollable" (type $pollable))"""
_BLOCK = {"block": ('$poll "[method]pollable.block"', "(param i32)")}
_FILE_ERRORS = """access would-block already bad-descriptor busy deadlock quota exist file-too-large
  illegal-byte-sequence in-progress interrupted invalid io is-directory loop too-many-links message-size name-too-long
  no-device no-entry no-lock insufficient-memory insufficient-space not-directory not-empty not-recoverable unsupported
  no-tty no-such-device overflow not-permitted pipe read-only invalid-seek text-file-busy cross-device"""
_SOCKET_ERRORS = """unknown access-denied not-supported invalid-argument out-of-memory timeout concurrency-conflict
  not-in-progress would-block invalid-state new-socket-limit address-not-bindable address-in-use remote-unreachable
  connection-refused connection-reset connection-aborted datagram-too-large name-unresolvable
  temporary-resolver-failure permanent-resolver-failure"""

ECHO = component(_ECHO)
REFUSES = component(f"(call $give (i32.const 1) {_INPUT})")
LOOPS = component("(loop (br 0))")
CRASHES = component("unreachable")
FLOODS = component("(call $give (i32.const 0) (i32.const 1024) (i32.const 1000001))")
GROWS_BY_16_MIB = component(f"(if (i32.lt_s (memory.grow (i32.const 256)) (i32.const 0)) (then unreachable)) {_ECHO}")
ASKS = component(_ASK)
ASKS_UNTIL_REFUSED = component(f"(loop {_ASK} (br_if 0 (i32.eqz (i32.load8_u (i32.const 0)))))")
FETCHES = component(f"(call $fetch {_INPUT} (i32.const 0))")
ASKS_THEN_SLEEPS = component(
    f"{_ASK} (call $block (call $timer (i64.const 200_000_000_000)))",
    f"""{_POLL} (import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
      (export "subscribe-duration" (func (param "when" u64) (result (own $pollable))))))""",
    _BLOCK | {"timer": ('$clock "subscribe-duration"', "(param i64) (result i32)")},
)
MAKES_A_SOCKET = component(
    f"""(call $socket (i32.const 0) (i32.const 16))
    (call $give (i32.and (i32.load8_u (i32.const 16)) (i32.eq (i32.load8_u (i32.const 20)) (i32.const 1))) {_INPUT})""",
    f"""(import "wasi:sockets/tcp@0.2.0" (instance $tcp (export "tcp-socket" (type (sub resource)))))
    (alias export $tcp "tcp-socket" (type $socket))
    (import "wasi:sockets/tcp-create-socket@0.2.0" (instance $maker
      (type $e0 {_enum(_SOCKET_ERRORS)}) (export "error-code" (type $e (eq $e0)))
      (type $f0 (enum "ipv4" "ipv6")) (export "ip-address-family" (type $f (eq $f0)))
      (export "create-tcp-socket" (func (param "address-family" $f) (result (result (own $socket) (error $e)))))))""",
    {"socket": ('$maker "create-tcp-socket"', "(param i32 i32)")},
)
"""It gives its input back, as an error if access is denied."""


def opens(*, create):
    """Opens the path that is its input, in its first folder. It gives the path back, as an error if it can't."""
    return component(
        f"""(call $folders (i32.const 16))
        (if (i32.eqz (i32.load (i32.const 20))) (then (call $give (i32.const 1) {_INPUT}) (return (i32.const 0))))
        (call $open (i32.load (i32.load (i32.const 16))) (i32.const 1) {_INPUT}
          (i32.const {int(create)}) (i32.const {2 if create else 1}) (i32.const 32))
        (call $give (i32.load8_u (i32.const 32)) {_INPUT})""",
        f"""(import "wasi:filesystem/types@0.2.0" (instance $files
          (export "descriptor" (type $d (sub resource)))
          (type $e0 {_enum(_FILE_ERRORS)}) (export "error-code" (type $e (eq $e0)))
          (type $p0 (flags "symlink-follow")) (export "path-flags" (type $p (eq $p0)))
          (type $o0 (flags "create" "directory" "exclusive" "truncate")) (export "open-flags" (type $o (eq $o0)))
          (type $f0 (flags "read" "write" "file-integrity-sync" "data-integrity-sync" "requested-write-sync"
            "mutate-directory")) (export "descriptor-flags" (type $f (eq $f0)))
          (export "[method]descriptor.open-at" (func (param "self" (borrow $d)) (param "path-flags" $p)
            (param "path" string) (param "open-flags" $o) (param "flags" $f) (result (result (own $d) (error $e)))))))
        (alias export $files "descriptor" (type $descriptor))
        (import "wasi:filesystem/preopens@0.2.0" (instance $preopens
          (export "get-directories" (func (result (list (tuple (own $descriptor) string)))))))""",
        {
            "folders": ('$preopens "get-directories"', "(param i32)"),
            "open": ('$files "[method]descriptor.open-at"', "(param i32 i32 i32 i32 i32 i32 i32)"),
        },
    )


def built_example():
    """A folder of modules that holds the example. It is built again when its source or its builder changes."""
    sources = [EXAMPLES / "module.wit", EXAMPLES / "changelog/app.py", EXAMPLES / "changelog/manifest.toml"]

    def make(root):
        shutil.copytree(EXAMPLES, root, dirs_exist_ok=True)
        program, *arguments = BUILD.split()
        subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=root / "changelog", check=True)

    return once("wasm-example", b"".join(map(Path.read_bytes, sources)) + version("componentize-py").encode(), make)
