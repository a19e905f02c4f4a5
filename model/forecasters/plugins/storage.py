"""A fitted plug-in's parameters: a manifest in JSON, and each horizon's state as an .npz archive without pickle."""

import io
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from ...plugin import State
from ..forecast import Parameters
from .discovery import PluginError

MANIFEST_KEY = "plugin"  # among a model's parameters


class Manifest(BaseModel, frozen=True):
    """The plug-in that fitted a model. The field names are stored."""

    requirements: tuple[str, ...]
    digest: str

    def encode(self) -> np.ndarray:
        return _to_byte_array(self.model_dump_json().encode())


def _to_byte_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8).copy()


def read_manifest(parameters: Parameters) -> Manifest:
    return Manifest.model_validate_json(parameters[MANIFEST_KEY].tobytes())


def encode_state(plugin_name: str, state: object) -> np.ndarray:
    """Return `state`, the result of a plug-in's `fit`, as an array of bytes."""
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise PluginError(
            f"The plug-in {plugin_name!r} returned a {type(state).__name__} from `fit`. "
            "It must return a dict with str keys."
        )
    arrays = {}
    for key, value in state.items():
        if isinstance(value, str):
            arrays[f"text:{key}"] = _to_byte_array(value.encode())
        elif isinstance(value, bytes):
            arrays[f"bytes:{key}"] = _to_byte_array(value)
        elif isinstance(value, np.ndarray | np.generic | int | float) and not np.asarray(value).dtype.hasobject:
            arrays[f"array:{key}"] = np.asarray(value)
        else:
            raise PluginError(
                f"The plug-in {plugin_name!r} returned a {type(value).__name__} as {key!r} from `fit`. Models are "
                "stored without pickle, so each value must be a number, a NumPy array without objects, bytes or a str."
            )
    np.savez(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return _to_byte_array(archive.getvalue())


def decode_state(encoded_state: np.ndarray) -> State:
    state = {}
    with np.load(io.BytesIO(encoded_state.tobytes()), allow_pickle=False) as archive:
        for typed_key, array in archive.items():
            type_name, _, key = typed_key.partition(":")
            if type_name == "array":
                state[key] = array[()]  # a number, if it has no axes
            else:
                state[key] = array.tobytes().decode() if type_name == "text" else array.tobytes()
    return state
