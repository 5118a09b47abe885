from .comparing import compare as compare
from .comparing import export as export
