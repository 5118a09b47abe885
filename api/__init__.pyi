from .common.errors import ArmloopError as ArmloopError
from .common.errors import Fault as Fault
from .common.errors import InputError as InputError
from .dynamics.arm import load_arm as load_arm
from .launch.commanding import Superseded as Superseded
from .launch.comparing import compare as compare
from .launch.connecting import connect as connect
from .launch.handling import GraspFailed as GraspFailed
from .launch.replays.replaying import replay as replay
from .launch.results import Interrupted as Interrupted
from .launch.running import run as run
from .trials.trial import load_trial as load_trial

__version__: str
