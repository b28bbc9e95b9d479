"""The verbs of `import sparring`. Each takes `home` (the store) and `config` (a `Config` or the path of one)."""

from sparring.agent.model import Model, Reply, Tokens
from sparring.api.browsing import checkout, exec, export_artifact, show, tasks, workspace
from sparring.api.judging import grade, grade_predictions, verify
from sparring.api.machine import Diagnosis, EnvironmentUse, doctor, env, remove_env
from sparring.api.making import forge, gaps, validate
from sparring.api.mining import mark, mine
from sparring.api.playing import Played, episode, episodes, export_prompts, play, solve, summary
from sparring.api.training import Trained, eval, metrics, train
from sparring.config import Config
from sparring.errors import InputError, MachineError, SparringError
from sparring.forge.driver import Forged
from sparring.mine.driver import Mined
from sparring.play.evaluation import Evaluation
from sparring.play.summary import Summary
from sparring.progress import Progress
from sparring.records import Episode, Gap, Message, Step, Task, ToolCall, Usage, Validation, Verdict, Verification
from sparring.referee.predictions import Problem, Scores
from sparring.train.settings import Training

__all__ = [
    "Config",
    "Diagnosis",
    "EnvironmentUse",
    "Episode",
    "Evaluation",
    "Forged",
    "Gap",
    "InputError",
    "MachineError",
    "Message",
    "Mined",
    "Model",
    "Played",
    "Problem",
    "Progress",
    "Reply",
    "Scores",
    "SparringError",
    "Step",
    "Summary",
    "Task",
    "Tokens",
    "ToolCall",
    "Trained",
    "Training",
    "Usage",
    "Validation",
    "Verdict",
    "Verification",
    "checkout",
    "doctor",
    "env",
    "episode",
    "episodes",
    "eval",
    "exec",
    "export_artifact",
    "export_prompts",
    "forge",
    "gaps",
    "grade",
    "grade_predictions",
    "mark",
    "metrics",
    "mine",
    "play",
    "remove_env",
    "show",
    "solve",
    "summary",
    "tasks",
    "train",
    "validate",
    "verify",
    "workspace",
]
