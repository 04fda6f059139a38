from .browsing import bonus_slider, episode_browser, pairs_ranked
from .comparing import compare, distributions, paired
from .experiment import Experiment
from .figures import collecting, heatmap, lines
from .labelling import labeller
from .markup import latex, note, table, watch
from .offline_views import offline, offline_findings
from .plots import by_quality, by_round, growth, hand_paths, live_curves, response
from .records import findings, published
from .seeing import keypoints
from .steering import side_by_side
from .study_views import ABLATION, study
from .teaching import action_samples, asking_loop, attention, condition_working, failures, training_window
