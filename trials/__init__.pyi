from .comparison import Comparison as Comparison
from .recorder import McapRecorder as McapRecorder
from .trial import Trial as Trial
from .trial import load_trial as load_trial
from .trial import rewrite_trial as rewrite_trial
from .trial import write_trial as write_trial
