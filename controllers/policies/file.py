"""The policy file: a NumPy archive of numbers, with one JSON header and no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.files import written_whole
from armloop.common.outputs import POLICY
from armloop.dynamics.arm import Arm

FORMAT = 1
MAX_BYTES = 2e9  # unpacked, so that a stranger's small file cannot fill the memory
RETRAIN = "Train the policy again, for this arm's settings and this scene."


def identity(arm: Arm) -> dict[str, Any]:
    """Return what a policy remembers of the arm that it was made for."""
    return {"name": arm.name, "geometry": arm.robot.fingerprint, "actuators": arm.actuators.kind}


@dataclass(frozen=True)
class Policy:
    """What a trainer made.

    Attributes:
        kind: What runs it: a key of `controllers.kinds.POLICIES`.
        task: The name of the task's class, such as "Throw".
        arm: See `identity`.
        range: In words, what the policy covers.
        details: The kind's own settings. They fit in JSON.
        arrays: The kind's own numbers.
    """

    kind: str
    task: str
    arm: dict[str, Any]
    range: str
    details: dict[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)

    def save(self, path: str | Path) -> None:
        """Write the file, whole or not at all."""
        header = {"format": FORMAT} | {name: value for name, value in vars(self).items() if name != "arrays"}
        with written_whole(path, POLICY) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, header=json.dumps(header), **self.arrays)


@dataclass(frozen=True)
class TrainingProgress:
    """What a trainer yields as it goes.

    Attributes:
        done: The share of the training that is over, 0 to 1.
        score: A point of the learning curve, lower being better, and `measure` says of what.
        policy: One that is better than any before it, if there is one.
    """

    done: float
    score: float | None = None
    measure: str = "cost"
    policy: Policy | None = None


def load_policy(path: str | Path) -> Policy:
    """Read a policy file, which may be anybody's."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        require_at_most(f"The unpacked size of {path} in bytes", size, MAX_BYTES)
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        header = json.loads(str(arrays.pop("header")))
        if (version := header.pop("format")) != FORMAT:
            raise InputError(
                f"{path} has format {version}, and this armloop reads {FORMAT}. Upgrade armloop, or train again."
            )
        policy = Policy(**header, arrays=arrays)
        if any(array.dtype.kind not in "fiub" or np.isnan(array).any() for array in arrays.values()):
            raise ValueError
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, AttributeError, EOFError, MemoryError):
        raise InputError(f"{path} is not a policy, or is damaged. Make one with `armloop train`.") from None
    return policy
