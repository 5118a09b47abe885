from .collision import CollisionChecker as CollisionChecker
from .moves import MovePlanner as MovePlanner
from .planner import Planner as Planner
from .rrt import RrtConnect as RrtConnect
from .trajectory import Trajectory as Trajectory
