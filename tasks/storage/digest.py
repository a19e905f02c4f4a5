"""Truncated SHA-256 digests, for names and cache keys."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import model


def compute_digest(*parts: Any) -> str:
    """Return a 16-digit hex digest of `parts`: a DataFrame's dates and values, and the `str` of any other object."""
    hasher = hashlib.sha256()
    for part in parts:
        if hasattr(part, "columns"):  # detects a DataFrame without importing pandas
            hasher.update(part.index.to_numpy("M8[D]").tobytes() + part.fillna(-1).to_numpy(float).tobytes())
        else:
            hasher.update(f"{part}\0".encode(errors="surrogateescape"))
    return hasher.hexdigest()[:16]


@cache
def compute_code_digest() -> str:
    """Return a digest of the code and weights of the `model` package, which determine every numerical result."""
    package_directory = Path(model.__file__).parent
    paths = sorted([*package_directory.rglob("*.py"), *package_directory.rglob("*.safetensors")])
    return compute_digest(*(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths))


def compute_rows_digest(rows: Any) -> str:
    """Return a digest of the forecast `rows` that a round trip through a CSV file does not change."""
    epoch_days = rows["date"].to_numpy("M8[D]").astype(int)
    return compute_digest(len(rows), sorted(set(rows["ticker"])), epoch_days.sum(), f"{rows['forecast'].sum():.11g}")
