from .data.dataset import Dataset, relabel
from .evaluation import collect, evaluate, sweep
from .improving import improve
from .loading import load
from .method.config import Config
from .method.heads import Regression
from .offline import evaluate_offline
from .policy import Policy
from .records.episodes import Episode
from .records.rewards import Dense, Progress, Sparse, SuccessBonus
from .reviewing import review
from .run.folder import load_policy
from .run.table import runs
from .show.steering import slider
from .show.video import clip
from .support.errors import DtkitError
from .tasks.finding import make_env
from .training import train

__version__: str
