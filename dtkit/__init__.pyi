from .data.dataset import Dataset, relabel
from .episodes import Episode
from .errors import DtkitError
from .evaluation import collect, evaluate, sweep
from .method.config import Config
from .method.heads import Regression
from .policy import Policy
from .practice import improve
from .rewards import Dense, Sparse, SuccessBonus
from .run_folder import load_policy
from .run_table import runs
from .show.steering import slider
from .show.video import clip
from .sources import load
from .tasks import make_env
from .training import train

__version__: str
