from .common.errors import ArmloopError as ArmloopError
from .common.errors import Fault as Fault
from .common.errors import InputError as InputError
from .dynamics.arm import load_arm as load_arm
from .launch.comparing import compare as compare
from .launch.connection.results import Interrupted as Interrupted
from .launch.replays.replaying import replay as replay
from .launch.running import run as run
from .launch.scripting.commanding import Superseded as Superseded
from .launch.scripting.connecting import connect as connect
from .launch.scripting.handling import GraspFailed as GraspFailed
from .trials.trial import load_trial as load_trial

__version__: str
