from .ball import BallInPlay as BallInPlay
from .physics import Physics as Physics
from .plant import MujocoPlant as MujocoPlant
from .spec import WorldSpec as WorldSpec
from .viewer import window as window
