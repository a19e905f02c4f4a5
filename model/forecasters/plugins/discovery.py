"""Finding and importing plug-ins. Only the one that is requested by name is imported."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import Distribution, EntryPoint, PackageNotFoundError, entry_points, version
from pathlib import Path

from ...errors import UserError
from ...limits import MAX_HORIZON
from ...plugin import DEFAULT_HORIZONS, Plugin
from ...recipe import RECIPE_DEFAULTS

ENTRY_POINT_GROUP = "nextbar.forecasters"


class PluginError(UserError):
    """A plug-in is missing, raised an exception, or broke the interface."""


@dataclass(frozen=True)
class InstalledPlugin:
    name: str
    implementation: Plugin
    horizons: tuple[int, ...]
    requirements: tuple[str, ...]  # its distribution, then that one's dependencies, each as NAME==VERSION
    digest: str  # of its version and source files


@contextmanager
def wrap_plugin_errors(name: str, action: str) -> Iterator[None]:
    """Raise an exception from the code of the plug-in `name` as a PluginError, with the line that raised it."""
    try:
        yield
    except (MemoryError, TimeoutError):
        raise
    except (Exception, SystemExit) as error:
        # The first frames are this generator's and its caller's. Of the others, the outermost are the plug-in's own.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)[2:] if "importlib" not in frame.filename]
        own_frames = [frame for frame in frames if frame.filename == frames[0].filename]
        location = f" ({own_frames[-1].filename}, line {own_frames[-1].lineno})" if frames else ""
        raise PluginError(f"The plug-in {name!r} failed {action}: {type(error).__name__}: {error}{location}") from error


def find_entry_points(name: str) -> list[EntryPoint]:
    return list(entry_points(group=ENTRY_POINT_GROUP, name=name))


def _get_entry_point(name: str) -> EntryPoint:
    matches = find_entry_points(name)
    if not matches:
        recipe_names = dict.fromkeys([*RECIPE_DEFAULTS, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)])
        raise PluginError(
            f"The recipe {name!r} is neither built in nor an installed plug-in. "
            f"Install its package beside nextbar, or use one of: {', '.join(recipe_names)}."
        )
    if len(matches) > 1:
        package_names = " and ".join(sorted(match.dist.name for match in matches if match.dist))
        raise PluginError(f"The plug-in name {name!r} is registered by {package_names}. Uninstall or rename one.")
    return matches[0]


def _list_requirements(distribution: Distribution) -> tuple[str, ...]:
    """Return `distribution` and its installed direct dependencies, except those of extras, as NAME==VERSION."""
    requirements = [f"{distribution.name}=={distribution.version}"]
    for requirement in distribution.requires or ():
        if "extra" not in requirement.partition(";")[2]:
            package_name = re.split(r"[^\w.-]", requirement)[0]
            with suppress(PackageNotFoundError):  # as for a dependency on another platform
                requirements.append(f"{package_name}=={version(package_name)}")
    return tuple(requirements)


def _compute_digest(entry_point: EntryPoint, distribution: Distribution) -> str:
    """Return a digest of the version, and of the Python files of the top-level package or module of `entry_point`."""
    package = sys.modules[entry_point.module.partition(".")[0]]
    paths = [path for directory in getattr(package, "__path__", ()) for path in sorted(Path(directory).rglob("*.py"))]
    hasher = hashlib.sha256(f"{entry_point.value} {distribution.version}".encode())
    for path in paths or [Path(str(package.__file__))]:
        hasher.update(hashlib.sha256(path.read_bytes()).digest())
    return hasher.hexdigest()[:16]


@cache  # the digest then describes the code that this process has imported
def load_plugin(name: str) -> InstalledPlugin:
    """Import the plug-in `name`. Raise PluginError if it is not installed exactly once, or is invalid."""
    entry_point = _get_entry_point(name)
    with wrap_plugin_errors(name, "on import"):
        target = entry_point.load()
        implementation = target() if isinstance(target, type) else target
    for function_name in ("fit", "predict"):
        if not callable(getattr(implementation, function_name, None)):
            raise PluginError(f"The plug-in {name!r} is {entry_point.value}, which has no function `{function_name}`.")
    horizons = getattr(implementation, "HORIZONS", DEFAULT_HORIZONS)
    if not isinstance(horizons, tuple | list) or not {1} <= set(horizons) <= set(range(1, MAX_HORIZON + 1)):
        raise PluginError(
            f"The plug-in {name!r} has HORIZONS = {horizons!r}. "
            f"It must be a tuple of whole numbers up to {MAX_HORIZON}, which includes 1."
        )
    assert entry_point.dist
    return InstalledPlugin(
        name,
        implementation,
        tuple(sorted(set(map(int, horizons)))),
        _list_requirements(entry_point.dist),
        _compute_digest(entry_point, entry_point.dist),
    )
