from .guidance import Step as Step
from .joints import calibrate_joints as calibrate_joints
from .lerobot import from_lerobot as from_lerobot
