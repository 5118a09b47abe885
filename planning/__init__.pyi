from .collision import CollisionChecker as CollisionChecker
from .ik import InverseKinematics as InverseKinematics
from .rrt import RrtConnect as RrtConnect
from .trajectory import Trajectory as Trajectory
