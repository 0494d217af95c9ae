"""What Carrel runs inside a Python program that it debugs."""

import json
import sys

MAX_TASKS = 5000
MAX_DEPTH = 16


def prepare(follow_children: bool) -> None:
    """Set whether children are debugged. Once the adapter has gone they never are, because they could not start."""
    import pydevd
    from _pydev_bundle import pydev_monkey
    from _pydevd_bundle import pydevd_constants

    def follows() -> bool:
        debugger = pydevd.get_global_debugger()
        wanted = getattr(pydev_monkey._arg_patch, "apply_arg_patching", True)
        return follow_children and wanted and debugger is not None and not debugger.pydb_disposed

    pydev_monkey._get_apply_arg_patching = follows
    pydevd_constants.PYDEVD_CONTAINER_INITIAL_EXPANDED_ITEMS = 1000
    pydevd_constants.PYDEVD_CONTAINER_RANDOM_ACCESS_MAX_ITEMS = 5000


def stack_of(awaited: object) -> list[dict[str, object]]:
    """Follow a chain of awaits. Task.get_stack gives only its outermost frame."""
    frames: list[dict[str, object]] = []
    while awaited is not None and len(frames) < 1000:
        kind = next((k for k in ("cr", "gi", "ag") if hasattr(awaited, k + "_frame")), None)
        frame = kind and getattr(awaited, kind + "_frame")
        if not frame:
            break
        frames.append({"function": frame.f_code.co_name, "path": frame.f_code.co_filename, "line": frame.f_lineno})
        awaited = getattr(awaited, kind + ("_yieldfrom" if kind == "gi" else "_await"), None)
    return frames[::-1][:MAX_DEPTH]


def tasks() -> str:
    """List the unfinished tasks of every event loop, as JSON in hexadecimal, which needs no quoting."""
    found = []
    if asyncio := sys.modules.get("asyncio"):
        import gc

        found = [o for o in gc.get_objects() if issubclass(type(o), asyncio.Task) and not o.done()]
    found.sort(key=lambda task: (len(task.get_name()), task.get_name()))
    listed = [{"name": task.get_name(), "stack": stack_of(task.get_coro())} for task in found[:MAX_TASKS]]
    return json.dumps(listed).encode().hex()
