from .comparing import compare as compare
from .comparing import export as export
from .running import run as run
from .spec import Launch as Launch
from .spec import resolve as resolve
