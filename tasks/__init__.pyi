from .excite import Excite as Excite
from .reach import Reach as Reach
from .swingup.task import SwingUp as SwingUp
from .task import Task as Task
from .throw.task import Throw as Throw
from .track import Track as Track
from .via import Via as Via
